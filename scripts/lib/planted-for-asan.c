// Makes the library read a block of its own that it has freed. Only an instrumented library can report that.

#include <infiniband/verbs.h>

int main(void)
{
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    ibv_dealloc_pd(pd);
    return ibv_dealloc_pd(pd);
}
