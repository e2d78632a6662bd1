; Launches a loaded kernel from one packed buffer, so that Python makes a single call with one argument.

; function, context, grid, threads, bytes of shared memory, number of arguments, stream, the arguments.
%Launch = type { ptr, ptr, i32, i32, i32, i32, i32, i32, ptr, [0 x i64] }

declare i32 @cuCtxGetCurrent(ptr)
declare i32 @cuCtxSetCurrent(ptr)
declare i32 @cuLaunchKernel(ptr, i32, i32, i32, i32, i32, i32, i32, ptr, ptr, ptr)

define i32 @gems_cuda_launch(ptr %launch) {
entry:
  %fields = load %Launch, ptr %launch
  %count = extractvalue %Launch %fields, 7
  %addresses = alloca ptr, i32 %count
  %current.at = alloca ptr
  br label %point
point:
  %k = phi i32 [ 0, %entry ], [ %following, %point ]
  %argument = getelementptr %Launch, ptr %launch, i64 0, i32 9, i32 %k
  %address = getelementptr ptr, ptr %addresses, i32 %k
  store ptr %argument, ptr %address
  %following = add i32 %k, 1
  %more = icmp slt i32 %following, %count
  br i1 %more, label %point, label %look
look:
  ; A thread that has only used torch's cached memory has no context yet.
  call i32 @cuCtxGetCurrent(ptr %current.at)
  %current = load ptr, ptr %current.at
  %missing = icmp eq ptr %current, null
  br i1 %missing, label %adopt, label %go
adopt:
  %context = extractvalue %Launch %fields, 1
  call i32 @cuCtxSetCurrent(ptr %context)
  br label %go
go:
  %function = extractvalue %Launch %fields, 0
  %x = extractvalue %Launch %fields, 2
  %y = extractvalue %Launch %fields, 3
  %z = extractvalue %Launch %fields, 4
  %threads = extractvalue %Launch %fields, 5
  %shared = extractvalue %Launch %fields, 6
  %stream = extractvalue %Launch %fields, 8
  %status = call i32 @cuLaunchKernel(ptr %function, i32 %x, i32 %y, i32 %z, i32 %threads, i32 1, i32 1,
                                     i32 %shared, ptr %stream, ptr %addresses, ptr null)
  ret i32 %status
}
