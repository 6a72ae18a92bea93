# A new file joins the build by where it lies: cuda/ folders need the toolkit, and no_cuda.cc files
# stand in for them without one.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cc *.cu)
set(stand_ins ${sources})
list(FILTER stand_ins INCLUDE REGEX "no_cuda\\.cc$")
if(LOGITKIT_CUDA)
  list(REMOVE_ITEM sources ${stand_ins})
else()
  list(FILTER sources EXCLUDE REGEX "(^|/)cuda/")
  list(APPEND sources ${stand_ins})
endif()

# Files named *.sm_90a.cu use instructions that only Hopper has, and are compiled for it alone.
set(hopper_sources ${sources})
list(FILTER hopper_sources INCLUDE REGEX "\\.sm_90a\\.cu$")
list(FILTER sources EXCLUDE REGEX "\\.sm_90a\\.cu$")

add_library(logitkit SHARED ${sources})
add_library(logitkit::logitkit ALIAS logitkit)
set_target_properties(logitkit PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(logitkit INTERFACE cxx_std_20)  # Users include the headers in CUDA files.
target_include_directories(logitkit
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>"
  PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(logitkit PRIVATE hwy::hwy Threads::Threads)
if(LOGITKIT_CUDA)
  target_link_libraries(logitkit PRIVATE CUDA::cudart_static nvidia::cutlass::cutlass)
endif()
# The static CUDA runtime stays private, so that it cannot clash with a host's own.
target_link_options(logitkit PRIVATE "LINKER:-z,defs" "LINKER:--exclude-libs,ALL")

# Every instruction set compiled is one more to test: these cover x86 and Arm, each with a baseline.
target_compile_definitions(logitkit PRIVATE
  "LOGITKIT_VERSION=\"${PROJECT_VERSION}\""
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR)")

# No fused multiply-add but those written out: a value must have the same bits wherever it is
# computed. Without trapping math, selects in plain loops vectorise.
target_compile_options(logitkit PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-trapping-math;-fno-math-errno>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>")

if(LOGITKIT_CUDA)
  add_library(logitkit_hopper OBJECT ${hopper_sources})
  set_target_properties(logitkit_hopper PROPERTIES
    CUDA_ARCHITECTURES 90a-real
    CUDA_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    INCLUDE_DIRECTORIES "$<TARGET_PROPERTY:logitkit,INCLUDE_DIRECTORIES>"
    COMPILE_OPTIONS "--fmad=false;-Xfatbin=-compress-all")
  target_link_libraries(logitkit_hopper PRIVATE nvidia::cutlass::cutlass)
  target_sources(logitkit PRIVATE "$<TARGET_OBJECTS:logitkit_hopper>")
endif()

# Compiles the GPU architectures side by side, and compresses their machine code.
target_compile_options(logitkit PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0;-Xfatbin=-compress-all>")
