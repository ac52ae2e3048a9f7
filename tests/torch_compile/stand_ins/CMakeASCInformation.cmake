set(model "-std=c++17 -fPIC -ffp-contract=off -DNPU_MODEL_SEPARATE_CORE -D__NPU_ARCH__=2201")
set(model "${model} -I$ENV{MODEL_HEADERS} -I${CMAKE_CURRENT_LIST_DIR} -include device.h")
set(CMAKE_ASC_COMPILE_OBJECT "<CMAKE_ASC_COMPILER> ${model} -xc++ -c <SOURCE> -o <OBJECT>")
set(CMAKE_ASC_CREATE_SHARED_LIBRARY
    "<CMAKE_ASC_COMPILER> -shared -Wl,-soname,<TARGET_SONAME> <OBJECTS> -o <TARGET> <LINK_LIBRARIES>")
