cmake_minimum_required(VERSION 3.18)
project(rdma_tests C)
enable_testing()

find_program(SOFTIB softib REQUIRED)

add_executable(port_is_active port_is_active.c)
target_link_libraries(port_is_active ibverbs)

# Each test has a fabric of its own, so tests that run in parallel may use the same rdma_cm port.
foreach(link infiniband roce)
  add_test(NAME port_is_active_on_${link}
    COMMAND ${SOFTIB} run --link ${link} -- $<TARGET_FILE:port_is_active>)
  add_test(NAME rping_on_${link}
    COMMAND ${SOFTIB} run --link ${link} --
      sh -c "rping -s -C 5 & ${SOFTIB} wait 7174 && rping -c -a 127.0.0.1 -C 5 -V")
endforeach()
