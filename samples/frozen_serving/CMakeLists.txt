# An engine that ships as one program and one bundle, with no source, header or compiler beside them.
cmake_minimum_required(VERSION 3.22)
project(frozen_serving LANGUAGES CXX)

if(NOT TARGET cukiln::ops)
  find_package(cukiln 0.1 REQUIRED)
endif()

add_executable(frozen_serving_sample main.cpp)
target_compile_features(frozen_serving_sample PRIVATE cxx_std_20)
target_link_libraries(frozen_serving_sample PRIVATE cukiln::runtime cukiln::ops)

cukiln_embed_template(frozen_serving_sample FUNCTION engine::activation_template
  SOURCE kernels/activation.cu DEFINES SLOPE=0.25f)

cukiln_add_bundle(frozen_serving_bundle MANIFEST kernels.json BESIDE frozen_serving_sample)
