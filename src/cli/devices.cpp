// The commands `devices` and `check`.
#include "runtime/devices.h"

#include <sys/utsname.h>

#include "base/stopwatch.h"
#include "check/check.h"
#include "cli/commands.h"
#include "cli/models.h"
#include "cli/terminal.h"
#include "server/flag_names.h"

namespace fresco::cli {
namespace {

std::string device_list() {
  std::string text;
  for (const DeviceEntry& entry : list_devices()) {
    text += labelled(entry.device, "{}{}", entry.description, entry.is_default ? " (the default)" : "");
    if (entry.problem) text += labelled("", "cannot be used: {}", *entry.problem);
  }
  return text;
}

std::string describe_system() {
  utsname system{};
  uname(&system);
  return fmt::format("fresco {} on {} {} {}\n", version(), system.sysname, system.release, system.machine);
}

std::string as_line(const CheckResult& result) {
  if (result.error) return fmt::format("{:<26}FAILED  {}\n", result.name, server::with_flag_names(*result.error));
  return fmt::format("{:<26}{:<8}{:>10.6f}{:>8.3f}\n", result.name, result.passed() ? "ok" : "FAILED",
                     result.difference, result.bound);
}

}  // namespace

ExitCode run(const DevicesCommand& /*command*/) {
  write_output(device_list());
  return kSuccess;
}

ExitCode run(const CheckCommand& command) {
  note_unused_card(command.engine);
  const Stopwatch watch;
  const Backends device = open_backends(command.engine);
  const DeviceTraits traits = device.front()->traits();
  if (!traits.is_card) {
    throw UsageError(
        "the device is the CPU, which the others are checked against; give --device one that `fresco devices` lists");
  }
  const Backends cpu = open_backends({.device = "cpu", .threads = command.engine.threads});
  write_output(describe_system() + device_list());
  write_output(fmt::format("\nChecking the {} against the CPU.\n{:>44}{:>8}\n", traits.name, "difference", "bound"));
  int failures = 0;
  check_device(*device.front(), *cpu.front(), [&](const CheckResult& result) {
    failures += result.passed() ? 0 : 1;
    write_output(as_line(result));
  });
  if (failures == 0) {
    write_output(fmt::format(
        "\nAll passed, in {:.0f} s. If the README does not list this GPU as tested, please report this output.\n",
        watch.seconds()));
    return kSuccess;
  }
  write_output(
      fmt::format("\n{} failed. Do not trust these kernels on this device, and please report this whole output.\n"
                  "Meanwhile, try other kernels (--vulkan-kernels, --cuda-kernels), a newer driver, or --device cpu.\n",
                  failures));
  return kFailure;
}

}  // namespace fresco::cli
