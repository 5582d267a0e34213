"""Stand-ins for TFLite Micro's headers, which no package holds.

Their resolver has the methods of the real one. `python -m tests.support.micro_headers CHECKOUT` lists those
again, from a checkout of TFLite Micro.
"""

import json
import re
import sys
from pathlib import Path

STORED = Path(__file__).parents[1] / "stored/tflite_micro_resolver.json"
"""From TFLite Micro's commit 90b983c2, of August 2026."""
RESOLVER = "tensorflow/lite/micro/micro_mutable_op_resolver.h"

_DECLARATIONS = """
#pragma once
#include <stddef.h>
#include <stdint.h>
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
#define TF_LITE_ENSURE_STATUS(call) do { if ((call) != kTfLiteOk) return kTfLiteError; } while (0)
struct TfLiteTensor { union { void* data; } data; };
namespace tflite {
struct Model;
const Model* GetModel(const void*);
struct MicroOpResolver {};
template <unsigned size> struct MicroMutableOpResolver : MicroOpResolver { METHODS };
struct MicroAllocator { static MicroAllocator* Create(uint8_t*, size_t); };
struct MicroResourceVariables { static MicroResourceVariables* Create(MicroAllocator*, int); };
struct MicroInterpreter {
  MicroInterpreter(const Model*, const MicroOpResolver&, MicroAllocator*, MicroResourceVariables*);
  TfLiteStatus AllocateTensors();
  TfLiteStatus Invoke();
  TfLiteTensor* input(size_t);
  TfLiteTensor* output(size_t);
  size_t arena_used_bytes() const;
};
}
"""


def real_methods():
    """By the operator that each adds."""
    return json.loads(STORED.read_text("utf-8"))


def write(folder):
    methods = "".join(f"TfLiteStatus {name}();\n" for name in real_methods().values())
    (resolver := folder / RESOLVER).parent.mkdir(parents=True)
    resolver.write_text(_DECLARATIONS.replace("METHODS", methods))
    for name in ("micro_allocator.h", "micro_interpreter.h", "micro_resource_variable.h"):
        resolver.with_name(name).write_text(f'#include "{RESOLVER}"\n')
    return folder


def methods_in(header):
    added = r'AddBuiltin\(\s*(?:tflite::)?BuiltinOperator_(\w+)|AddCustom\(\s*"([^"]+)"|GetString_(ETHOSU)'
    bodies = re.findall(r"TfLiteStatus (Add\w+)\((.*?)\n  }", header, re.DOTALL)
    found = ((re.search(added, body), method) for method, body in bodies)
    return {match[match.lastindex].replace("ETHOSU", "ethos-u"): method for match, method in found if match}


if __name__ == "__main__":
    listed = methods_in((Path(sys.argv[1]) / RESOLVER).read_text("utf-8"))
    STORED.write_text(json.dumps(listed, indent=0, sort_keys=True) + "\n")
