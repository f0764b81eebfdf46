#define VMA_IMPLEMENTATION
#include "backend/vulkan/vma.h"
