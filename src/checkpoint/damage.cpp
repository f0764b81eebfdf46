#include "checkpoint/damage.h"

#include <fstream>

#include "checkpoint/gguf.h"
#include "checkpoint/safetensors.h"

namespace fresco {

bool is_damaged(const std::filesystem::path& file) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(file, error) || std::filesystem::is_empty(file, error)) return true;
  if (!std::ifstream(file)) return false;  // only its permissions are known to be wrong

  const std::filesystem::path extension = file.extension();
  try {
    if (extension == ".json") Field::read(file);
    if (extension == ".safetensors") read_safetensors(file);
    if (extension == ".gguf") read_gguf(file);
    return false;
  } catch (const DamagedFile&) {
    return true;
  } catch (const Error&) {
    // GGUF's reader also refuses versions and tensor types. The others' remaining errors are about broken JSON.
    return extension != ".gguf";
  }
}

}  // namespace fresco
