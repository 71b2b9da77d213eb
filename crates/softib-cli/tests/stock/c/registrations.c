/* Registers one buffer 200 times, and then memory that must be refused. */
#include "rdma_cm_kit.h"
#include <sys/mman.h>

enum { SIZE = 1 << 16 };

int main(void)
{
    struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
    char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    buffer[0] = 7;
    for (int round = 0; round < 200; round++) {
        struct ibv_mr *region = ibv_reg_mr(pd, buffer, SIZE, IBV_ACCESS_LOCAL_WRITE);
        CHECK(region && !ibv_dereg_mr(region));
    }
    CHECK(buffer[0] == 7);
    CHECK(!mprotect(buffer + SIZE / 2, SIZE / 2, PROT_READ));
    CHECK(!ibv_reg_mr(pd, buffer, SIZE, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(!ibv_dereg_mr(ibv_reg_mr(pd, buffer, SIZE, 0)));
    CHECK(!mprotect(buffer + SIZE / 2, SIZE / 2, PROT_NONE));
    CHECK(!ibv_reg_mr(pd, buffer, SIZE, 0) && errno == EFAULT);
    CHECK(!munmap(buffer + SIZE / 2, SIZE / 2));
    CHECK(!ibv_reg_mr(pd, buffer, SIZE, 0) && errno == EFAULT);
}
