# Cross-compiles for 64-bit Arm, and runs the results under qemu.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)

# conda-forge's Highway for Arm needs a newer libgcc than Debian 12's, so that comes with it.
set(LOGITKIT_CONDA_OPTIONS libgcc --platform linux-aarch64)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu
                                  -E "LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/conda/hwy/lib")
