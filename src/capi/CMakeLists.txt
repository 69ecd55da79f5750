# Builds the C library with cargo, and gives the target icpatch::icpatch. See docs/c.md.
cmake_minimum_required(VERSION 3.21...3.31)

cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../..")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${root}Cargo.toml")
file(READ "${root}Cargo.toml" manifest)
string(REGEX MATCH "\nversion = \"([0-9.]+)" _ "${manifest}")
project(icpatch VERSION ${CMAKE_MATCH_1} LANGUAGES C)
option(ICPATCH_INSTALL "Install icpatch's header and libraries" ${PROJECT_IS_TOP_LEVEL})
if(APPLE OR WIN32)
    message(FATAL_ERROR "icpatch's CMake build needs an ELF system, such as Linux. Elsewhere, link what this builds:\n"
        "cargo rustc --release --lib --no-default-features --features capi --crate-type staticlib")
endif()

# An old cargo would say only that it cannot parse the manifest.
string(REGEX MATCH "\nrust-version = \"([0-9.]+)" _ "${manifest}")
set(oldest ${CMAKE_MATCH_1})
find_program(icpatch_cargo cargo PATHS "$ENV{HOME}/.cargo/bin" NO_CACHE)
execute_process(COMMAND "${icpatch_cargo}" -vV WORKING_DIRECTORY "${root}" OUTPUT_VARIABLE about)
if(NOT about MATCHES "^cargo ([0-9.]+).*\nhost: ([^\n]+)" OR CMAKE_MATCH_1 VERSION_LESS oldest)
    message(FATAL_ERROR "icpatch needs cargo ${oldest} or later on the PATH. rustup installs it.\n"
        "The search gave: ${icpatch_cargo} ${CMAKE_MATCH_1}")
endif()
set(ICPATCH_RUST_TARGET ${CMAKE_MATCH_2} CACHE STRING "Rust's name for the target")

file(REAL_PATH "${PROJECT_BINARY_DIR}" here) # as the target spells it, or Ninja sees two files
set(built "${here}/cargo/${ICPATCH_RUST_TARGET}/c-library")
set(soname libicpatch.so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(system_libraries "-lm -ldl -lpthread")

# Only cargo knows what is out of date, so it runs at every build, and is always optimised.
# The copies change only when the libraries do, so nothing else relinks a program.
# MAKEFLAGS and MFLAGS name a jobserver that make does not share, and cargo would warn of that.
add_custom_target(icpatch_cargo ALL
    COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS "${icpatch_cargo}" rustc
        --locked --lib --no-default-features --features capi --crate-type staticlib,cdylib
        --profile c-library --target ${ICPATCH_RUST_TARGET} --target-dir "${here}/cargo"
        -- "-Clinker=${CMAKE_C_COMPILER}" -Clink-arg=-Wl,-soname,${soname}
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/libicpatch.a" "${here}/libicpatch.a"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/libicpatch.so" "${here}/${soname}"
    BYPRODUCTS "${here}/libicpatch.a" "${here}/${soname}"
    WORKING_DIRECTORY "${root}" USES_TERMINAL VERBATIM)

# The header is copied so that this folder's other headers stay off the user's include path.
configure_file(icpatch.h include/icpatch.h COPYONLY)
set(lib_to_include include)
configure_file(icpatch-config.cmake.in cmake/icpatch/target.cmake @ONLY)
include("${here}/cmake/icpatch/target.cmake")
set_property(TARGET icpatch::icpatch PROPERTY IMPORTED_GLOBAL TRUE)
add_dependencies(icpatch::icpatch icpatch_cargo)

if(ICPATCH_INSTALL)
    set(CMAKE_SKIP_INSTALL_PREP_TARGETS ON) # CMake 4.5 warns that those cannot make byproducts
    include(GNUInstallDirs)
    file(CREATE_LINK ${soname} "${here}/libicpatch.so" SYMBOLIC)
    install(FILES "${here}/libicpatch.a" "${here}/${soname}" "${here}/libicpatch.so" TYPE LIB)
    install(FILES icpatch.h TYPE INCLUDE)

    file(RELATIVE_PATH lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
    configure_file(icpatch-config.cmake.in package/icpatch-config.cmake @ONLY)
    include(CMakePackageConfigHelpers)
    write_basic_package_version_file(package/icpatch-config-version.cmake COMPATIBILITY SameMinorVersion)
    install(DIRECTORY "${here}/package/" DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/icpatch")

    # `cmake --install --prefix` can change the prefix, so a second pass fills it in then.
    set(prefix @prefix@)
    cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_LIBDIR BASE_DIRECTORY "\${prefix}" OUTPUT_VARIABLE libdir)
    cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_INCLUDEDIR BASE_DIRECTORY "\${prefix}" OUTPUT_VARIABLE includedir)
    configure_file(icpatch.pc.in icpatch.pc.in @ONLY)
    install(CODE "get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
        configure_file([[${here}/icpatch.pc.in]] [[${here}/icpatch.pc]] @ONLY)")
    install(FILES "${here}/icpatch.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endif()
