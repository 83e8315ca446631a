// RUN: hlokit-opt %s -buffer-assignment | FileCheck %s

// A buffer shares space with one that is dead, but not with one that the same op reads.
// CHECK-LABEL: func.func @chain
// CHECK-NEXT: memref.alloc() {lmhlo.offset = 0 : i64}
// CHECK-NEXT: memref.alloc() {lmhlo.offset = 512 : i64}
// CHECK-NEXT: memref.alloc() {lmhlo.offset = 0 : i64}
// CHECK-NEXT: memref.alloc() {lmhlo.offset = 1024 : i64}
!buffer = memref<100xf32>
func.func @chain(%in: !buffer, %out: !buffer) {
  %a = memref.alloc() : !buffer
  %b = memref.alloc() : !buffer
  %c = memref.alloc() : !buffer
  %d = memref.alloc() : !buffer
  "lmhlo.abs"(%in, %a) : (!buffer, !buffer) -> ()
  "lmhlo.abs"(%a, %b) : (!buffer, !buffer) -> ()
  "lmhlo.abs"(%b, %c) : (!buffer, !buffer) -> ()
  "lmhlo.abs"(%c, %d) : (!buffer, !buffer) -> ()
  "lmhlo.add"(%b, %d, %out) : (!buffer, !buffer, !buffer) -> ()
  memref.dealloc %a : !buffer
  return
}
