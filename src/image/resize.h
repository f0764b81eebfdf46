#pragma once

#include "image/picture.h"

namespace fresco {

/// The largest size of about the same aspect ratio that consists of at most `budget` squares, each `unit` pixels on a
/// side. The vision tower makes one soft token of each square.
Size fit_to_budget(Size size, int budget, int unit);

/// Resizes with an antialiased bicubic filter, as Pillow and torchvision do on 8-bit pixels. The horizontal pass comes
/// first, and its result is rounded to 8 bits before the vertical pass.
Picture resize(const Picture& picture, Size size);

}  // namespace fresco
