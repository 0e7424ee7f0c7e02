// A stand-in for libhiprtc.so: NVRTC builds for the CUDA stand-in, and its answers are given hipRTC's form.
#include <hip/hiprtc.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

#include "metadata.h"

using std::string;
using std::vector;

struct _hiprtcProgram {
    nvrtcProgram in_nvrtc;
    string last_file;  // The real hipRTC adds the name expressions to the source's end, and so blames this for them.
    string log;
    string code;
};

namespace {

hiprtcResult as_hip(nvrtcResult result) {
    switch (result) {
        case NVRTC_SUCCESS: return HIPRTC_SUCCESS;
        case NVRTC_ERROR_INVALID_OPTION: return HIPRTC_ERROR_INVALID_OPTION;
        case NVRTC_ERROR_COMPILATION: return HIPRTC_ERROR_COMPILATION;
        default: return HIPRTC_ERROR_INTERNAL_ERROR;
    }
}

bool starts_with(const string &text, const char *start) { return text.rfind(start, 0) == 0; }

template <class GetSize, class Get> string fetch(nvrtcProgram program, GetSize get_size, Get get) {
    size_t size = 0;
    get_size(program, &size);
    string content(size, '\0');
    if (size) get(program, content.data());
    return content;
}

vector<string> lines_of(const string &text) {
    std::istringstream stream(text.c_str());
    vector<string> lines;
    for (string line; getline(stream, line);) lines.push_back(line);
    return lines;
}

string last_file_of(const char *source, string file) {
    char name[1024];
    for (const string &line : lines_of(source)) {
        if (sscanf(line.c_str(), "#line %*d \"%1023[^\"]", name) == 1) file = name;
    }
    return file;
}

// Leaves out those of clang's options that mean nothing to NVRTC. Of several standards, the last counts.
vector<const char *> nvrtc_options(int count, const char **options) {
    vector<const char *> kept = {"-std=c++14", "-default-device", "-lineinfo", "-no-cache", "--ptxas-options=-v"};
    for (int i = 0; i < count; i++) {
        if (starts_with(options[i], "-std=")) {
            kept[0] = options[i];
        } else if (starts_with(options[i], "--offload-arch=gfx")) {
            kept.push_back("-arch=sm_90");
        } else if (!starts_with(options[i], "-O") && !starts_with(options[i], "-fuse-cuid=")) {
            kept.push_back(options[i]);
        }
    }
    return kept;
}

// Leaves out the assembler's report, and turns `file(12): ` into `file:12:1: `.
string as_clang_log(const string &log, const string &last_file) {
    string clang_log;
    for (string line : lines_of(log)) {
        if (starts_with(line, "ptxas info") || line.find("bytes stack frame") != string::npos) continue;
        char file[1024];
        int number = 0;
        int rest = 0;
        sscanf(line.c_str(), "%1023[^(](%d): %n", file, &number, &rest);
        if (rest) {
            string place = strcmp(file, "__nv_name_map") ? file : last_file;
            line = place + ":" + std::to_string(number) + ":1: " + line.substr(rest);
        }
        clang_log += line + "\n";
    }
    return clang_log;
}

// Sets `number` to the one that stands before these words in the line, if they are in it.
void read_before(const string &line, const char *words, unsigned &number) {
    size_t end = line.find(words);
    if (end != string::npos) number = std::stoul(line.substr(line.rfind(' ', end - 1)));
}

void read_launch_bound(const string &ptx, KernelFacts &kernel) {
    size_t start = ptx.find(".entry " + kernel.symbol + "(");
    size_t bound = ptx.find(".maxntid", start);
    if (bound < ptx.find('{', start)) sscanf(&ptx[bound], ".maxntid %u", &kernel.launch_bound);
}

vector<KernelFacts> kernels_in(const string &log, const string &ptx) {
    vector<KernelFacts> kernels;
    char symbol[4096];
    for (const string &line : lines_of(log)) {
        if (sscanf(line.c_str(), "ptxas info : Compiling entry function '%4095[^']", symbol) == 1) {
            kernels.push_back({symbol});
            read_launch_bound(ptx, kernels.back());
        } else if (!kernels.empty()) {
            read_before(line, " registers", kernels.back().registers);
            read_before(line, " bytes spill stores", kernels.back().spill_bytes);
            read_before(line, " bytes smem", kernels.back().shared_bytes);
        }
    }
    return kernels;
}

}  // namespace

extern "C" {

const char *hiprtcGetErrorString(hiprtcResult result) {
    switch (result) {
        case HIPRTC_SUCCESS: return "HIPRTC_SUCCESS";
        case HIPRTC_ERROR_INVALID_OPTION: return "HIPRTC_ERROR_INVALID_OPTION";
        case HIPRTC_ERROR_COMPILATION: return "HIPRTC_ERROR_COMPILATION";
        default: return "HIPRTC_ERROR_INTERNAL_ERROR";
    }
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *name, int header_count,
                                 const char **headers, const char **header_names) {
    *program = new _hiprtcProgram{};
    (*program)->last_file = last_file_of(source, name);
    return as_hip(nvrtcCreateProgram(&(*program)->in_nvrtc, source, name, header_count, headers, header_names));
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) {
    nvrtcResult result = nvrtcDestroyProgram(&(*program)->in_nvrtc);
    delete *program;
    return as_hip(result);
}

hiprtcResult hiprtcAddNameExpression(hiprtcProgram program, const char *name) {
    return as_hip(nvrtcAddNameExpression(program->in_nvrtc, name));
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char **options) {
    vector<const char *> kept = nvrtc_options(count, options);
    nvrtcResult result = nvrtcCompileProgram(program->in_nvrtc, kept.size(), kept.data());
    string log = fetch(program->in_nvrtc, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    program->log = as_clang_log(log, program->last_file);
    if (result != NVRTC_SUCCESS) return as_hip(result);
    string cubin = fetch(program->in_nvrtc, nvrtcGetCUBINSize, nvrtcGetCUBIN);
    string ptx = fetch(program->in_nvrtc, nvrtcGetPTXSize, nvrtcGetPTX);
    if (!cubin.empty()) program->code = with_metadata(cubin, kernels_in(log, ptx));
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetLoweredName(hiprtcProgram program, const char *name, const char **symbol) {
    return as_hip(nvrtcGetLoweredName(program->in_nvrtc, name, symbol));
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size) {
    *size = program->log.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) {
    program->log.copy(log, string::npos);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) {
    *size = program->code.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) {
    program->code.copy(code, string::npos);
    return HIPRTC_SUCCESS;
}

}  // extern "C"
