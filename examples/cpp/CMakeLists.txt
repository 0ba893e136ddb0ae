cmake_minimum_required(VERSION 3.20)
project(story LANGUAGES CXX)

find_package(moesaic 0.1 REQUIRED)
add_executable(story story.cpp)
target_link_libraries(story PRIVATE moesaic::moesaic)
