package listener

// optimizations are the settings of the optimizations that only affect speed. BenchmarkListener turns off each in turn,
// beside 128 MiB of live heap, and the figures are the CPU time per record that it then adds.
type optimizations struct {
	// maxFreeListLength bounds the tasks, and the ordered queues, that are kept for reuse. Without reuse: 35%.
	maxFreeListLength int

	// maxPollAheadRecords is the number of queued records above which the poll loop waits briefly for the workers,
	// so that tasks stay in the CPU cache and the free list. Without it: 20%.
	maxPollAheadRecords int

	// maxMergedTasks is how many tasks of different ordered queues a worker with a fast handler claims at once. With 1: 100%.
	maxMergedTasks int

	// dispatchesDirectly lets a handler that is faster than the scheduler run without tasks: see directDispatch.
	// Without it: 25% under ByPartition, and 100% under ByKey. The other figures are measured without it.
	dispatchesDirectly bool
}

var defaultOptimizations = optimizations{
	maxFreeListLength: 8192, maxPollAheadRecords: 1500, maxMergedTasks: maxSequentialClaimSize, dispatchesDirectly: true,
}
