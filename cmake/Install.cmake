include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/solgemm)

install(TARGETS solgemm solgemm_static EXPORT solgemm-targets)
install(DIRECTORY include/solgemm TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT solgemm-targets NAMESPACE solgemm:: DESTINATION ${package_dir})

configure_package_config_file(cmake/solgemm-config.cmake.in solgemm-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(solgemm-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/solgemm-config.cmake
              ${PROJECT_BINARY_DIR}/solgemm-config-version.cmake DESTINATION ${package_dir})
