// RUN: hfusion-opt %s -p 'hfusion-set-target{target=ascend950}' | filecheck %s

// CHECK: module attributes {vec.target = "ascend950"}
func.func @f() {
  return
}
