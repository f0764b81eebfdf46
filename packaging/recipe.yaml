# The conda package. From the project's root:
#   ./run pixi run -e package rattler-build build -r packaging/recipe.yaml --output-dir FOLDER
# With FRESCO_CUDA=ON in the environment, it has the CUDA backend too.
context:
  cuda: ${{ env.get("FRESCO_CUDA", default="OFF") }}

package:
  name: fresco
  version: 0.1.0

source:
  path: ..

build:
  string: ${{ "cuda" if cuda == "ON" else "cpu" }}_${{ hash }}
  script:
    - cmake -S . -B conda-build -G Ninja $CMAKE_ARGS -DFRESCO_TESTS=OFF -DFRESCO_CUDA=${{ cuda }}
    - cmake --build conda-build
    - cmake --install conda-build

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake 4.*
    - ninja
    - pkg-config
    - shaderc
    - if: cuda == "ON"
      then: [cuda-version 13.0.*, cuda-nvcc]
  host:
    - cli11 2.7.*
    - cmark-gfm 0.29.*
    - cpp-httplib 0.43.*
    - fmt 12.*
    - giflib 6.*
    - libcurl 8.*
    - libedit 3.1.*
    - libexif 0.6.*
    - libhwy 1.4.*
    - libjpeg-turbo 3.*
    - libpng 1.6.*
    - libvulkan-headers 1.4.*
    - libwebp-base 1.6.*
    - nlohmann_json 3.12.*
    - openssl 3.*
    - prometheus-cpp 1.3.*
    - simdutf 8.*
    - vulkan-memory-allocator 3.*
    - zlib 1.*
    - if: cuda == "ON"
      then: [cuda-version 13.0.*, cuda-cudart-dev, cuda-cudart-static]

tests:
  - script:
      - fresco generate -p "Hello!" | grep "How can I help"

about:
  summary: An engine, command line and server for DiffusionGemma
  license: Apache-2.0
  license_file: LICENSE
