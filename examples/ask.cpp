// Prints a model's answer as it comes: ask MODEL_FOLDER "Why is the sky blue?"
#include <fresco/engine.h>

#include <iostream>

namespace {

void ask(fresco::Engine& engine, const std::string& question) {
  fresco::Request request;
  request.prompt = std::vector<fresco::Message>{{.role = fresco::Role::user, .content = question}};
  for (const fresco::Event& event : engine.submit(request)) {
    if (const auto* more = std::get_if<fresco::Text>(&event)) std::cout << more->text << std::flush;
  }
  std::cout << '\n';
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "usage: ask MODEL_FOLDER QUESTION\n";
    return 2;
  }
  try {
    fresco::Engine engine(arguments[1]);
    ask(engine, arguments[2]);
  } catch (const fresco::Error& error) {
    std::cerr << "ask: " << error.what() << '\n';
    return 1;
  }
}
