// What HTTP adds to a short request. The same request goes to one engine directly and through the server, in turns.
//
//   bench_serving MODEL
#include <fmt/format.h>
#include <httplib.h>

#include "base/statistics.h"
#include "base/stopwatch.h"
#include "server/server.h"

namespace {

using namespace fresco;

constexpr int kRounds = 500;

void measure(const char* model) {
  Engine engine(model, {.threads = 1});
  server::Server server({.http = {.port = 0}}, [](std::string_view /*line*/) {});
  server.serve(engine);
  const Request request{.prompt = std::vector<Message>{{.content = "Hello!"}},
                        .sampling = {.max_tokens = 16, .seed = 1, .min_canvas_length = 16}};
  for (const bool stream : {false, true}) {
    for (const bool keep_alive : {true, false}) {
      const std::string body = fmt::format(
          R"({{"messages": [{{"role": "user", "content": "Hello!"}}], "max_tokens": 16, "seed": 1,
               "diffusion_min_canvas_length": 16, "stream": {}}})",
          stream);
      httplib::Client client("127.0.0.1", server.port());
      client.set_keep_alive(keep_alive);
      client.set_tcp_nodelay(true);
      std::vector<double> direct;
      std::vector<double> added;
      for (int round = 0; round < kRounds; ++round) {
        const Stopwatch library;
        engine.submit(request).collect();
        direct.push_back(library.milliseconds());
        const Stopwatch served;
        const httplib::Result reply = client.Post("/v1/chat/completions", body, "application/json");
        added.push_back(served.milliseconds() - direct.back());
        if (!reply || reply->status != 200) throw std::runtime_error("the server did not answer");
      }
      fmt::println("{:<9}{:<17}library {:.2f} ms, serving adds {:.3f} ms", stream ? "streamed" : "whole",
                   keep_alive ? "kept connection" : "new connection", median(direct), median(added));
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: bench_serving MODEL");
  measure(argv[1]);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
