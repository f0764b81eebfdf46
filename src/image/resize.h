#pragma once

#include "image/picture.h"

namespace fresco {

/// The largest size of about the same shape that is made of at most `budget` squares of `unit` pixels.
Size fit_to_budget(Size size, int budget, int unit);

/// Antialiased bicubic, as Pillow and torchvision do it on 8-bit pixels: across, rounded, then down.
Picture resize(const Picture& picture, Size size);

}  // namespace fresco
