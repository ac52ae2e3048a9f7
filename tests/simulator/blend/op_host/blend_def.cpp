// y = gain * (the sum of xs) + bias, in the layout of ops-math. `mode` picks a way to go wrong.
#include "register/op_def_registry.h"

namespace ops {
class Blend : public OpDef {
public:
    explicit Blend(const char* name) : OpDef(name)
    {
        this->Input("xs").ParamType(DYNAMIC).DataType({ge::DT_FLOAT16, ge::DT_FLOAT}).FormatList({ge::FORMAT_ND});
        this->Input("bias").ParamType(OPTIONAL).DataType({ge::DT_FLOAT16, ge::DT_FLOAT});
        this->Input("rows").ParamType(REQUIRED).DataTypeList({ge::DT_INT64}).ValueDepend(REQUIRED);
        this->Input("calls").ParamType(REQUIRED).DataType({ge::DT_INT32, ge::DT_INT32});
        this->Output("y").ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_FLOAT});
        this->Output("calls").ParamType(REQUIRED).DataType({ge::DT_INT32, ge::DT_INT32});
        this->Attr("gain").AttrType(OPTIONAL).Float(0.1f);
        this->Attr("mode").AttrType(OPTIONAL).String("right");
        this->Attr("terms").AttrType(OPTIONAL).ListInt({0});
        OpAICoreConfig config;
        config.DynamicShapeSupportFlag(true).ExtendCfgInfo("opFile.value", "mix");
        this->AICore().AddConfig("ascend910b", config);
    }
};
OP_ADD(Blend);
}  // namespace ops
