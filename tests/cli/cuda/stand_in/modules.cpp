// The stand-in's JIT, which is a real ptxas, and its loader, which reads real cubins.
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "gpu.h"

// The options of one compile, and what it made.
struct CUlinkState_st {
  struct Log {
    char* text = nullptr;
    size_t capacity = 0;
    void write(const std::string& lines) { snprintf(text, capacity, "%s", lines.c_str()); }
  } info, errors;
  std::string flags, cubin;

  CUlinkState_st(unsigned count, CUjit_option* options, void** values) {
    for (unsigned i = 0; i < count; i++) {
      if (options[i] == CU_JIT_INFO_LOG_BUFFER) info.text = (char*)values[i];
      if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES) info.capacity = size_t(values[i]);
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER) errors.text = (char*)values[i];
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) errors.capacity = size_t(values[i]);
      if (options[i] == CU_JIT_LOG_VERBOSE && values[i]) flags += " -v";
      if (options[i] == CU_JIT_GENERATE_LINE_INFO && values[i]) flags += " -lineinfo";
    }
  }
};

namespace {
constexpr int ENTRY_FLAG = 0x10, PARAM_INFO = 0x17, REGISTER_COUNT = 0x2f, SIZED_FORMAT = 4;

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

std::string read_all(FILE* file) {
  std::string text;
  char part[4096];
  while (size_t bytes = fread(part, 1, sizeof part, file)) text.append(part, bytes);
  return text;
}

CUresult compile(CUlinkState_st& state, const std::string& ptx, bool is_for_linker) {
  std::string folder = std::string(getenv("TMPDIR") ?: "/tmp") + "/stand-in-XXXXXX";
  std::string here = mkdtemp(folder.data()), source = here + "/in", cubin = here + "/out";
  FILE* file = fopen(source.c_str(), "we");
  fputs(ptx.c_str(), file);
  fclose(file);
  std::string target = "sm_" + std::to_string(arch()), log;
  if (contains(ptx, ".target " + target + "a")) target += "a";
  auto ptxas = [&](const std::string& flags) {
    std::string command = "cd " + here + " && '" PTXAS "' -arch " + target + flags + " in -o out 2>&1";
    FILE* output = popen(command.c_str(), "re");
    log = read_all(output);
    return pclose(output) == 0;
  };
  bool succeeded = ptxas(state.flags);
  // The linker compiles with -c. CUDA 12's wheels have no nvlink, so that is used only where it changes the answer.
  bool differs = contains(log, "disabling ABI") || contains(ptx, "setmaxnreg");
  if (succeeded && is_for_linker && differs) succeeded = ptxas(state.flags + " -c");
  if (succeeded) {
    state.cubin = read_all(file = fopen(cubin.c_str(), "re"));
    fclose(file);
  }
  unlink(source.c_str()), unlink(cubin.c_str()), rmdir(here.c_str());
  for (size_t at; (at = log.find("ptxas in,")) != std::string::npos;) log.replace(at, 8, "ptxas application ptx input");
  (succeeded ? state.info : state.errors).write(log);
  note(succeeded ? "compiled" : "PTX refused");
  if (succeeded) return CUDA_SUCCESS;
  return contains(log, "Unsupported .version") ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_ERROR_INVALID_PTX;
}

struct Cubin {
  const char* bytes;
  const Elf64_Ehdr& header() const { return *(const Elf64_Ehdr*)bytes; }
  const Elf64_Shdr& section(int index) const { return ((const Elf64_Shdr*)(bytes + header().e_shoff))[index]; }

  std::string contents(const std::string& name) const {
    const Elf64_Shdr* found = find(name);
    return found ? std::string(bytes + found->sh_offset, found->sh_size) : "";
  }

  const Elf64_Shdr* find(const std::string& name) const {
    for (int i = 0; i < header().e_shnum; i++)
      if (name == bytes + section(header().e_shstrndx).sh_offset + section(i).sh_name) return &section(i);
    return nullptr;
  }

  // The newer layout came with Blackwell, and CUDA 13 uses it for every GPU.
  bool has_new_layout() const { return header().e_ident[EI_ABIVERSION] >= 8; }
  int target() const { return (has_new_layout() ? header().e_flags >> 8 : header().e_flags) & 0xff; }

  int toolkit_major() const {
    if (!has_new_layout()) return header().e_version / 10;
    std::string tools = contents(".note.nv.tkinfo");
    return atoi(tools.c_str() + tools.find("release ") + strlen("release "));
  }

  // Returns the words of each attribute with this tag in a section such as .nv.info.
  std::vector<std::vector<uint32_t>> attributes(const std::string& name, int tag) const {
    std::vector<std::vector<uint32_t>> found;
    std::string info = contents(name);
    for (auto *at = (const uint32_t*)info.data(), *end = at + info.size() / 4; at < end;) {
      uint32_t head = *at++, words = (head & 0xff) == SIZED_FORMAT ? (head >> 16) / 4 : 0;
      if (int(head >> 8 & 0xff) == tag) found.emplace_back(at, at + words);
      at += words;
    }
    return found;
  }

  CUfunc_st function(const std::string& name, uint32_t symbol) const {
    CUfunc_st function{name};
    for (auto& words : attributes(".nv.info", REGISTER_COUNT))
      if (words[0] == symbol) function.registers = words[1];
    auto params = attributes(".nv.info." + name, PARAM_INFO);
    function.params.resize(params.size());
    for (auto& words : params) function.params[words[1] & 0xffff] = {words[1] >> 16, words[2] >> 18};
    // From Hopper on, the section starts with the 1 KiB that the driver reserves.
    if (auto* shared = find(".nv.shared." + name))
      function.static_shared = std::max(0, int(shared->sh_size) - (target() >= 90 ? 1024 : 0));
    function.max_dynamic_shared = (48 << 10) - function.static_shared;
    return function;
  }
};

CUresult load(CUmodule* module, Cubin cubin) {
  if (cubin.header().e_machine != EM_CUDA || cubin.toolkit_major() > CUDA_VERSION / 1000)
    return note("cubin refused"), CUDA_ERROR_INVALID_IMAGE;
  if (cubin.target() / 10 != arch() / 10 || cubin.target() > arch())
    return note("cubin refused"), CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = new CUmod_st;
  std::string table = cubin.contents(".symtab"), names = cubin.contents(".strtab");
  for (uint32_t index = 0; index < table.size() / sizeof(Elf64_Sym); index++) {
    const Elf64_Sym& symbol = ((const Elf64_Sym*)table.data())[index];
    std::string name = names.c_str() + symbol.st_name;
    int type = ELF64_ST_TYPE(symbol.st_info);
    if (type == STT_FUNC && symbol.st_other & ENTRY_FLAG) (*module)->functions[name] = cubin.function(name, index);
    if (type != STT_OBJECT || !symbol.st_shndx || !symbol.st_size) continue;
    const Elf64_Shdr& section = cubin.section(symbol.st_shndx);
    auto* memory = (char*)memset((void*)allocate(symbol.st_size), 0, symbol.st_size);
    if (section.sh_type != SHT_NOBITS) memcpy(memory, cubin.bytes + section.sh_offset + symbol.st_value, symbol.st_size);
    (*module)->variables[name] = {CUdeviceptr(memory), symbol.st_size};
  }
  note("loaded a cubin of CUDA " + std::to_string(cubin.toolkit_major()));
  return CUDA_SUCCESS;
}
}  // namespace

CUresult cuLinkCreate(unsigned count, CUjit_option* options, void** values, CUlinkState* state) {
  ENTER;
  return *state = new CUlinkState_st(count, options, values), CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void* data, size_t bytes, const char*, unsigned,
                       CUjit_option*, void**) {
  ENTER;
  if (type != CU_JIT_INPUT_PTX || !bytes || ((char*)data)[bytes - 1]) return CUDA_ERROR_INVALID_VALUE;
  return compile(*state, (char*)data, true);
}

CUresult cuLinkComplete(CUlinkState state, void** cubin, size_t* bytes) {
  ENTER;
  return *cubin = state->cubin.data(), *bytes = state->cubin.size(), CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState state) { return delete state, CUDA_SUCCESS; }

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
  ENTER;
  if (!strncmp((const char*)image, ELFMAG, SELFMAG)) return load(module, {(const char*)image});
  CUlinkState_st state(count, options, values);
  if (CUresult code = compile(state, (const char*)image, false)) return code;
  return load(module, {state.cubin.data()});
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER;
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  for (auto& [name, variable] : module->variables) cuMemFree(variable.first);
  return note("unloaded"), delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER;
  return module->functions.count(name) ? *function = &module->functions[name], CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  ENTER;
  if (!module->variables.count(name)) return CUDA_ERROR_NOT_FOUND;
  return *address = module->variables[name].first, *bytes = module->variables[name].second, CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  ENTER;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return *value = function->registers, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return *value = function->static_shared, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return *value = 0, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      if (value < 0 || value + function->static_shared > max_shared_per_block()) return CUDA_ERROR_INVALID_VALUE;
      return function->max_dynamic_shared = value, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return value >= -1 && value <= 100 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: return arch() >= 90 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

#if CUDA_VERSION >= 12040
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  ENTER;
  if (index >= function->params.size()) return CUDA_ERROR_INVALID_VALUE;
  return *offset = function->params[index].offset, *size = function->params[index].size, CUDA_SUCCESS;
}
#endif

// This counts threads alone.
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads, size_t) {
  ENTER;
  int max_threads, max_blocks;
  cuDeviceGetAttribute(&max_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0);
  cuDeviceGetAttribute(&max_blocks, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 0);
  return *blocks = std::min(max_blocks, max_threads / threads), CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig*) {
  ENTER;
  return arch() < 90 ? CUDA_ERROR_NOT_SUPPORTED : (*clusters = 2, CUDA_SUCCESS);
}
