#include <csignal>
#include <exception>

#include "base/os.h"
#include "base/overloaded.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/terminfo.h"
#include "server/flag_names.h"

namespace fresco::cli {

ExitCode run_program(const std::vector<std::string>& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // a closed pipe then shows as a failed write
  std::signal(SIGXFSZ, SIG_IGN);  // and so does a limit on file sizes
  os::use_utf8();                 // for line editing and the widths of characters
  use_system_terminfo();
  try {
    const auto print = [](const PrintCommand& command) {
      write_output(command.text);
      return kSuccess;
    };
    return std::visit(Overloaded{print, [](const auto& command) { return run(command); }},
                      parse_command_line(arguments));
  } catch (const OutputClosed&) {
    return kSuccess;
  } catch (const UsageError& error) {
    report_error(error.what());
    return kUsage;
  } catch (const Error& error) {
    report_error(server::with_flag_names(error.what()));
    return error.kind() == ErrorKind::invalid ? kUsage : kFailure;
  } catch (const std::exception& error) {
    report_error(error.what());
    return kFailure;
  }
}

}  // namespace fresco::cli
