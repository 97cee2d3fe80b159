import os
import sysconfig

import setuptools
from scikit_build_core.setuptools import wrapper

# On Windows, CMake defaults to Microsoft's tools. They cannot build the CPU kernels, and without
# them CMake stops before CMakeLists.txt can do without a compiler.
if sysconfig.get_platform().startswith("win") and "CMAKE_GENERATOR" not in os.environ:
    setuptools.setup()
else:
    wrapper.setup(cmake_source_dir=".")
