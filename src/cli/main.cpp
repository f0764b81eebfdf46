#include <csignal>
#include <exception>

#include "base/overloaded.h"
#include "cli/commands.h"
#include "cli/terminal.h"

int main(int argc, char** argv) {
  using namespace fresco::cli;
  std::signal(SIGPIPE, SIG_IGN);  // a closed pipe then shows as a failed write
  try {
    const auto print = [](const PrintCommand& command) {
      write_output(command.text);
      return kSuccess;
    };
    return std::visit(fresco::Overloaded{print, [](const auto& command) { return run(command); }},
                      parse_command_line(argc, argv));
  } catch (const OutputClosed&) {
    return kSuccess;
  } catch (const UsageError& error) {
    report_error(error.what());
    return kUsage;
  } catch (const fresco::Error& error) {
    report_error(error.what());
    return error.kind() == fresco::ErrorKind::invalid ? kUsage : kFailure;
  } catch (const std::exception& error) {
    report_error(error.what());
    return kFailure;
  }
}
