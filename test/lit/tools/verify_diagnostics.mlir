// RUN: not hlokit-opt %s --split-input-file --verify-diagnostics 2>&1 | FileCheck %s

// CHECK: verify_diagnostics.mlir:4:4: error: expected error "no such thing" was not produced
// expected-error @+1 {{no such thing}}
func.func @valid() {
  return
}

// -----

// CHECK: verify_diagnostics.mlir:15:3: error: unexpected error: unsupported op 'mhlo.first'
// CHECK-NEXT: "mhlo.first"() : () -> ()
// CHECK-NEXT: ^
func.func @unexpected() {
  "mhlo.first"() : () -> ()
  return
}

// -----

// CHECK-NOT: error:
func.func @expected() {
  // expected-error-re @below {{unsupported op '{{[a-z.]+}}'}}
  "mhlo.second"() : () -> ()
  return
}
