cmake_minimum_required(VERSION 4.4)
project(decode LANGUAGES CXX)

find_package(logitkit 0.1 REQUIRED)

add_executable(decode decode.cc)
target_link_libraries(decode PRIVATE logitkit::logitkit)
