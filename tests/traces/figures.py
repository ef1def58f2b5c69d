def figures(workload):
    """Jobs, tasks and task-milliseconds."""
    durations = [job.durations_ms for job in workload.jobs]
    return len(durations), sum(map(len, durations)), sum(map(sum, durations))


def shapes(job):
    """For each stage, the count, MiB and milli-CPUs of each group."""
    return [[(each.count, each.size.memory_mib, each.size.cpu_milli) for each in stage] for stage in job.spec.stages]
