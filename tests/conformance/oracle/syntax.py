"""Turns CUDA into the C++ that the emulator takes."""
import re


def to_cpp(source):
    """Rewrites the few pieces of CUDA syntax that macros cannot reach. Keeps line numbers."""
    kernel = r"[\w:]+(?:<(?:[^<>;]|<[^<>;]*>)*>)?"
    source = re.sub(rf"({kernel})(\s*)<<<(.*?)>>>",
                    r"oracle::launcher([&](auto&... a_) { \1(a_...); },\2\3)", source, flags=re.S)
    source = re.sub(r"extern\s+__shared__\s+(?:__align__\(.*?\)\s+)?([^;\[]+?)\s*(\w+)\s*\[\s*\]\s*;",
                    r"\1* const \2 = (\1*)oracle::dynamic_shared;", source)
    source = re.sub(r"(cudaLaunchCooperativeKernel\(\s*)"
                    r"(?:\((?:const )?void ?\*\)|reinterpret_cast<(?:const )?void ?\*>)", r"\1", source)
    return source.replace("__noinline__ ", "")
