# One mixture-of-experts layer that ships as a program and a bundle.
cmake_minimum_required(VERSION 3.22)
project(moe_layer LANGUAGES CXX)

if(NOT TARGET cukiln::ops)
  find_package(cukiln 0.1 REQUIRED)
endif()

add_executable(moe_layer_sample main.cpp layer.cpp model.cpp)
target_compile_features(moe_layer_sample PRIVATE cxx_std_20)
target_link_libraries(moe_layer_sample PRIVATE cukiln::runtime cukiln::ops)
cukiln_add_bundle(moe_layer_bundle MANIFEST kernels.json BESIDE moe_layer_sample)
