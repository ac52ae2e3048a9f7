// The `main` of an operator's host. It answers one request of host.py, as a line of JSON.
//
//   describe CHIP          every operator and tiling struct
//   infer OPERATOR CALL    the outputs' types and shapes
//   tile OPERATOR CALL     what the tiling function chooses
#pragma once

#include "journal.h"

namespace npu_model {

using Texts = std::vector<std::string>;

struct Registry {
  std::map<std::string, Functions> functions;
  std::map<std::string, ops::OpDef* (*)(const char*)> operators;
  std::vector<TilingField> fields;
  std::map<std::string, std::string> structs;
};
Registry& Registered() {
  static Registry registry;
  return registry;
}

Functions& FunctionsOf(const char* name) { return Registered().functions[name]; }
bool NoteField(TilingField field) { return Registered().fields.push_back(field), true; }
bool NoteStruct(const char* user, const char* name) {
  return Registered().structs[user] = name, true;
}
bool NoteOperator(const char* name, ops::OpDef* (*make)(const char*)) {
  return Registered().operators[name] = make, true;
}

std::string Joined(const char* brackets, const Texts& items) {
  std::string text(1, brackets[0]);
  for (const std::string& item : items) (text += text.size() > 1 ? "," : "") += item;
  return text + brackets[1];
}
// Each byte is one character, since the encoding is unknown.
std::string Json(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char byte : text) {
    char escape[8];
    std::snprintf(escape, sizeof(escape), "\\u%04x", byte);
    quoted += escape;
  }
  return quoted + '"';
}
template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>>
std::string Json(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    char text[32];
    std::snprintf(text, sizeof(text), "%.17e", number);
    return number != number ? "NaN" : !std::isinf(number) ? text : &"-Infinity"[number > 0];
  } else {
    return std::is_same_v<T, bool> ? number ? "true" : "false" : std::to_string(number);
  }
}
template <typename T>
std::string Json(const std::vector<T>& values) {
  Texts items;
  for (const T& value : values) items.push_back(Json(value));
  return Joined("[]", items);
}
template <typename... Values>
std::string Row(const Values&... values) {
  return Joined("[]", {Json(values)...});
}

void Answer(const char* kind, const std::string& json) {
  FILE* report = std::fopen(std::getenv("NPU_MODEL_REPORT"), "a");
  std::fprintf(report, "{\"%s\":%s}\n", kind, json.c_str());
  std::fclose(report);
}
void LogLine(Site site, const std::string& line) { Answer("log", Row(site.file, site.line, line)); }

template <typename T>
T& Named(std::list<T>& members, const std::string& name) {
  for (T& member : members)
    if (member.name == name) return member;
  members.emplace_back().name = name;
  return members.back();
}

// A chip's config replaces the ports that it names.
std::string Ports(std::list<ops::OpParamDef> ports, const std::list<ops::OpParamDef>& own,
                  uint64_t read, uint64_t computed) {
  for (const ops::OpParamDef& port : own) {
    ops::OpParamDef& merged = Named(ports, port.name);
    ops::OpParamDef general = std::exchange(merged, port);
    merged.isRead |= general.isRead;
    merged.computesShape |= general.computesShape;
    if (port.types.empty()) merged.types = general.types, merged.anyType = general.anyType;
    if (port.initial.empty()) merged.initial = general.initial;
  }
  Texts rows;
  for (const ops::OpParamDef& p : ports) {
    rows.push_back(Row(p.name, p.presence, p.types, p.anyType, p.formats, p.anyFormat, p.typeFrom,
                       p.shapeFrom, p.isRead || read & 1, p.keepsStrides,
                       p.computesShape || computed & 1, p.initial));
    read >>= 1, computed >>= 1;
  }
  return Joined("[]", rows);
}

std::string Describe(const std::string& chip) {
  Texts operators, fields, structs;
  for (auto [name, make] : Registered().operators) {
    ops::OpDef& definition = *make(name.c_str());
    const ops::OpAICoreDef& core = definition.AICore();
    Texts chips, attributes;
    ops::OpAICoreConfig config;
    for (auto& [listed, its] : *core.configs) {
      chips.push_back(listed == "ascend910_95" ? "ascend950" : listed);
      if (chips.back() == chip) config = its;
    }
    for (const ops::OpAttrDef& one : definition.npuModelAttributes)
      attributes.push_back(
          Joined("[]", {Json(one.name), Json(one.kind), Json(one.presence), one.fallback}));
    operators.push_back(Joined(
        "[]", {Json(name), Ports(definition.inputs, config.inputs, core.functions->readInputs, 0),
               Ports(definition.outputs, config.outputs, 0, core.functions->computedShapes),
               Joined("[]", attributes), Json(chips), Json(config.file), Json(config.entry),
               Json(core.launchesEmpty)}));
  }
  for (const TilingField& f : Registered().fields)
    fields.push_back(Row(f.owner, f.type, f.name, f.count, f.nests));
  for (auto& [user, name] : Registered().structs) structs.push_back(Row(user, name));
  return Joined("[]", {Joined("[]", operators), Joined("[]", fields), Joined("[]", structs)});
}

// Reads a call, which host.py has packed into 64-bit words. A blob is a size in bytes, and then
// those bytes with at least one zero after them.
class CallReader {
 public:
  explicit CallReader(const char* path) {
    FILE* file = std::fopen(path, "rb");
    std::fseek(file, 0, SEEK_END);
    size_t count = std::ftell(file) / 8;
    std::rewind(file);
    std::fread(next_ = new int64_t[count], 8, count, file);
  }

  gert::Operands Operands() {
    gert::Operands operands;
    for (int64_t ports = *next_++; ports--;) {
      operands.ports.push_back({operands.tensors.size(), size_t(*next_++)});
      if (!operands.ports.back().count) operands.tensors.emplace_back();
      for (size_t member = 0; member < operands.ports.back().count; ++member) {
        gert::Tensor& tensor = operands.tensors.emplace_back();
        tensor.isGiven = true;
        tensor.type = ge::DataType(*next_++);
        tensor.format.format = ge::Format(*next_++);
        for (int64_t rank = *next_++; rank--;) tensor.shape.shape.AppendDim(*next_++);
        tensor.data = *next_++ ? Blob() : nullptr;
      }
    }
    return operands;
  }

  gert::RuntimeAttrs Attributes() {
    gert::RuntimeAttrs attributes;
    for (int64_t count = *next_++; count--;) attributes.values.push_back(Value(*next_++));
    return attributes;
  }

 private:
  const void* Blob() {
    int64_t bytes = *next_++;
    return std::exchange(next_, next_ + bytes / 8 + 1);
  }
  // `depth` counts the levels of lists.
  const void* Value(int64_t depth) {
    if (depth == 0) return Blob();
    size_t size = *next_++;
    if (depth == 1) return new gert::ContinuousVector{size, Blob()};
    auto* rows = new gert::ContinuousVector[size];
    for (size_t i = 0; i < size; ++i)
      rows[i] = *static_cast<const gert::ContinuousVector*>(Value(1));
    return new gert::ContinuousVector{size, rows};
  }

  int64_t* next_;
};

// Ends the process if the function fails. host.py blames the last one that was entered.
template <typename Context>
void Enter(const char* what, ge::graphStatus (*function)(Context*), Context& context) {
  Answer("entered", Json(what));
  if (function && function(&context) != ge::GRAPH_SUCCESS) std::exit(0);
}

std::string Infer(const Functions& functions, gert::ComputeNodeInfo& node) {
  gert::InferDataTypeContext types{{&node}};
  gert::InferShapeContext shapes{{&node}};
  Enter("InferDataType", functions.inferType, types);
  Enter("InferShape", functions.inferShape, shapes);
  Texts outputs;
  for (const gert::Tensor& tensor : node.outputs.tensors) {
    const gert::Shape& shape = tensor.GetStorageShape();
    size_t rank = std::min(shape.GetDimNum(), shape.kMaxDimNum);
    bool isInferred = node.inferredShapes.count(outputs.size());
    outputs.push_back(
        Row(tensor.type, std::vector<int64_t>(&shape[0], &shape[0] + rank), isInferred));
  }
  return Joined("[]", outputs);
}

std::string Tile(const Functions& functions, gert::ComputeNodeInfo& node) {
  gert::TilingParseContext parsing;
  gert::TilingContext context;
  context.node = parsing.node = &node;
  if (functions.parse) context.compileInfo = parsing.compileInfo = functions.makeCompileInfo();
  context.data.words.resize(1 << 17);
  if (!functions.tiling) return "null";
  Enter("TilingParse", functions.parse, parsing);
  Enter("the tiling function", functions.tiling, context);
  size_t size = std::min(context.data.size, context.data.GetCapacity());
  return Row(context.key, context.blocks, context.workspaces[0],
             platform_ascendc::PlatformAscendC().GetLibApiWorkSpaceSize(),
             std::string(static_cast<char*>(context.data.GetData()), size));
}

}  // namespace npu_model

const void* gert::Tensor::GetAddr(npu_model::Site site) const {
  if (!data) npu_model::LogLine(site, "the host has an input's data only if it is ValueDepend");
  return data;
}

namespace ops {

OpParamDef& OpParams::Input(const char* name) { return npu_model::Named(inputs, name); }
OpParamDef& OpParams::Output(const char* name) { return npu_model::Named(outputs, name); }
OpAttrDef& OpDef::Attr(const char* name) { return npu_model::Named(npuModelAttributes, name); }
OpDef::OpDef(const char* name)
    : npuModelCore{&npu_model::FunctionsOf(name), new std::map<std::string, OpAICoreConfig>} {}

OpAICoreDef& OpAICoreDef::AddConfig(const char* chip) { return AddConfig(chip, {}); }
OpAICoreDef& OpAICoreDef::AddConfig(const char* chip, const OpAICoreConfig& config) {
  return (*configs)[chip] = config, *this;
}
OpAICoreConfig& OpAICoreConfig::ExtendCfgInfo(const char* key, const char* value) {
  if (!std::strcmp(key, "opFile.value")) file = value;
  if (!std::strcmp(key, "opInterface.value")) entry = value;
  return *this;
}

#define NPU_MODEL_FALLBACK(Kind, ...)                 \
  OpAttrDef& OpAttrDef::Kind(__VA_ARGS__ value) {     \
    return fallback = npu_model::Json(value), Kind(); \
  }
NPU_MODEL_FALLBACK(Bool, bool)
NPU_MODEL_FALLBACK(Int, int64_t)
NPU_MODEL_FALLBACK(Float, float)
NPU_MODEL_FALLBACK(String, const char*)
NPU_MODEL_FALLBACK(ListBool, std::vector<bool>)
NPU_MODEL_FALLBACK(ListInt, std::vector<int64_t>)
NPU_MODEL_FALLBACK(ListFloat, std::vector<float>)
NPU_MODEL_FALLBACK(ListListInt, std::vector<std::vector<int64_t>>)

}  // namespace ops

int main(int, char** words) {
  using namespace npu_model;
  StartProcess(NPU_MODEL_ARCH);
  std::string request = words[1];
  if (request == "describe") return Answer("answer", Describe(words[2])), 0;
  Registered().operators[words[2]](words[2]);
  CallReader call(words[3]);
  gert::ComputeNodeInfo node{words[2], call.Operands(), call.Operands(), call.Attributes()};
  Answer("answer", (request == "infer" ? Infer : Tile)(FunctionsOf(words[2]), node));
}
