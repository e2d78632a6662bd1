from .compiler.frontend.install import install

install()
