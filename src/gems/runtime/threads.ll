; Runs the programs of a grid on torch's OpenMP threads.
;
; Each thread owns a contiguous share of the programs, so that one kernel after another finds its
; data in the same core's cache, and helps with the others' shares once its own is done.

; program, scratch bytes, whether threads pay, grid; the kernel's arguments follow.
%Launch = type { ptr, i64, i32, [3 x i32], [0 x i64] }
; launch, programs, threads, first fault, each thread's cursor.
%Team = type { ptr, i64, i64, i64, ptr }
; One to a cache line.
%Cursor = type { i64, [7 x i64] }

@scratch_key = internal global i32 0

declare i32 @torch_thread_count()
declare i32 @omp_get_thread_num()
declare void @GOMP_parallel(ptr, ptr, i32, i32)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)

define i32 @gems_initialise() {
  %status = call i32 @pthread_key_create(ptr @scratch_key, ptr @free)
  ret i32 %status
}

; This thread's arena, grown if need be; null without memory. Its first cache line holds its size.
define internal ptr @scratch(i64 %needed) {
entry:
  %key = load i32, ptr @scratch_key
  %old = call ptr @pthread_getspecific(i32 %key)
  %exists = icmp ne ptr %old, null
  br i1 %exists, label %measure, label %grow
measure:
  %size = load i64, ptr %old
  %fits = icmp uge i64 %size, %needed
  br i1 %fits, label %found, label %grow
grow:
  call void @free(ptr %old)
  %total = add i64 %needed, 64
  %new = call ptr @aligned_alloc(i64 64, i64 %total)
  call i32 @pthread_setspecific(i32 %key, ptr %new)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %none, label %label
label:
  store i64 %needed, ptr %new
  br label %found
found:
  %arena = phi ptr [ %old, %measure ], [ %new, %label ]
  %usable = getelementptr i8, ptr %arena, i64 64
  ret ptr %usable
none:
  ret ptr null
}

; Runs programs first..last-1. Returns 0, -1 without memory, or (program << 16 | fault).
define internal i64 @run_programs(ptr %launch, i64 %first, i64 %last) noinline {
entry:
  %program = load ptr, ptr %launch
  %bytes.at = getelementptr %Launch, ptr %launch, i64 0, i32 1
  %bytes = load i64, ptr %bytes.at
  %grid = getelementptr %Launch, ptr %launch, i64 0, i32 3
  %arguments = getelementptr %Launch, ptr %launch, i64 0, i32 4
  %sizes.narrow = load <2 x i32>, ptr %grid, align 4
  %sizes = zext <2 x i32> %sizes.narrow to <2 x i64>
  %width = extractelement <2 x i64> %sizes, i32 0
  %height = extractelement <2 x i64> %sizes, i32 1
  %scratch = call ptr @scratch(i64 %bytes)
  %starved = icmp eq ptr %scratch, null
  br i1 %starved, label %no_memory, label %run
run:
  %number = phi i64 [ %first, %entry ], [ %following, %next ]
  %x.wide = urem i64 %number, %width
  %row = udiv i64 %number, %width
  %y.wide = urem i64 %row, %height
  %z.wide = udiv i64 %row, %height
  %x = trunc i64 %x.wide to i32
  %y = trunc i64 %y.wide to i32
  %z = trunc i64 %z.wide to i32
  %status = call i32 %program(ptr %arguments, ptr %scratch, ptr %grid, i32 %x, i32 %y, i32 %z)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %fault
next:
  %following = add i64 %number, 1
  %more = icmp slt i64 %following, %last
  br i1 %more, label %run, label %done
done:
  ret i64 0
fault:
  %status.wide = zext i32 %status to i64
  %shifted = shl i64 %number, 16
  %report = or i64 %shifted, %status.wide
  ret i64 %report
no_memory:
  ret i64 -1
}

define internal void @work(ptr %team) {
entry:
  %launch = load ptr, ptr %team
  %programs.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %programs = load i64, ptr %programs.at
  %threads.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %threads = load i64, ptr %threads.at
  %fault.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %cursors.at = getelementptr %Team, ptr %team, i64 0, i32 4
  %cursors = load ptr, ptr %cursors.at
  %me.narrow = call i32 @omp_get_thread_num()
  %me = zext i32 %me.narrow to i64
  %share = udiv i64 %programs, %threads
  %sixteenth = lshr i64 %share, 4
  %batch = add i64 %sixteenth, 1
  br label %visit
visit:
  %visited = phi i64 [ 0, %entry ], [ %visited.next, %move_on ]
  %turn = add i64 %me, %visited
  %owner = urem i64 %turn, %threads
  %cursor = getelementptr %Cursor, ptr %cursors, i64 %owner
  %begin.scaled = mul i64 %programs, %owner
  %end.scaled = add i64 %begin.scaled, %programs
  %begin = udiv i64 %begin.scaled, %threads
  %end = udiv i64 %end.scaled, %threads
  br label %claim
claim:
  %taken = atomicrmw add ptr %cursor, i64 %batch monotonic
  %first = add i64 %begin, %taken
  %any = icmp slt i64 %first, %end
  br i1 %any, label %run, label %move_on
run:
  %limit = add i64 %first, %batch
  %last = call i64 @llvm.smin.i64(i64 %limit, i64 %end)
  %status = call i64 @run_programs(ptr %launch, i64 %first, i64 %last)
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %claim, label %fault
move_on:
  %visited.next = add i64 %visited, 1
  %more = icmp ult i64 %visited.next, %threads
  br i1 %more, label %visit, label %done
fault:
  cmpxchg ptr %fault.at, i64 0, i64 %status monotonic monotonic
  br label %done
done:
  ret void
}

; The grid must not be empty.
define i64 @gems_launch(ptr %launch) {
entry:
  %threaded.at = getelementptr %Launch, ptr %launch, i64 0, i32 2
  %threaded = load i32, ptr %threaded.at
  %grid = getelementptr %Launch, ptr %launch, i64 0, i32 3
  %sizes.narrow = load <3 x i32>, ptr %grid, align 4
  %sizes = zext <3 x i32> %sizes.narrow to <3 x i64>
  %programs = call i64 @llvm.vector.reduce.mul.v3i64(<3 x i64> %sizes)
  %small = icmp eq i32 %threaded, 0
  br i1 %small, label %alone, label %count
count:
  %available = call i32 @torch_thread_count()
  %single = icmp sle i32 %available, 1
  br i1 %single, label %alone, label %together
alone:
  %status = call i64 @run_programs(ptr %launch, i64 0, i64 %programs)
  ret i64 %status
together:
  ; The team always has torch's size: libgomp ends and restarts threads whenever that changes.
  %threads = zext i32 %available to i64
  %cursors = alloca %Cursor, i64 %threads, align 64
  %cursor_bytes = shl i64 %threads, 6
  call void @llvm.memset.p0.i64(ptr %cursors, i8 0, i64 %cursor_bytes, i1 false)
  %team = alloca %Team
  %with.launch = insertvalue %Team zeroinitializer, ptr %launch, 0
  %with.programs = insertvalue %Team %with.launch, i64 %programs, 1
  %with.threads = insertvalue %Team %with.programs, i64 %threads, 2
  %complete = insertvalue %Team %with.threads, ptr %cursors, 4
  store %Team %complete, ptr %team
  call void @GOMP_parallel(ptr @work, ptr %team, i32 %available, i32 0)
  %fault.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %fault = load i64, ptr %fault.at
  ret i64 %fault
}

declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.vector.reduce.mul.v3i64(<3 x i64>)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
