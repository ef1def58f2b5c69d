/* Uses PMI-2 through Slurm's own client library, as MVAPICH and Intel MPI can. Debian ships no header with it. */
#include <stdio.h>
#include <stdlib.h>

int PMI2_Init(int *, int *, int *, int *), PMI2_Finalize(void), PMI2_Job_GetId(char *, int), PMI2_KVS_Fence(void);
int PMI2_KVS_Put(const char *, const char *), PMI2_KVS_Get(const char *, int, const char *, char *, int, int *);
int PMI2_Info_GetJobAttr(const char *, char *, int, int *), PMI2_Info_PutNodeAttr(const char *, const char *);
int PMI2_Info_GetNodeAttr(const char *, char *, int, int *, int);

int main(void) {
    int spawned, size, rank, program, length, found, failed = PMI2_Init(&spawned, &size, &rank, &program);
    char job[64], key[64], next[64], mapping[64], node[64];
    failed |= PMI2_Job_GetId(job, 64);
    sprintf(key, "key%d", rank), sprintf(next, "a;b=%d", rank);
    failed |= PMI2_KVS_Put(key, next) || PMI2_KVS_Fence();
    sprintf(key, "key%d", (rank + 1) % size);
    failed |= PMI2_KVS_Get(job, -1, key, next, 64, &length);
    failed |= PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, 64, &found);
    if (atoi(getenv("SLURM_LOCALID")) == 0) failed |= PMI2_Info_PutNodeAttr("name", getenv("SLURMD_NODENAME"));
    failed |= PMI2_Info_GetNodeAttr("name", node, 64, &found, 1);
    printf("%d/%d %s %s %s\n", rank, size, next, node, mapping);
    return failed || PMI2_Finalize();
}
