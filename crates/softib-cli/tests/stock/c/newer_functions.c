/* Asks, as a JVM and Rust's library do, for two hooked functions that this C library has been robbed of. */
#define _GNU_SOURCE
#include "rdma_cm_kit.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/stat.h>

#pragma weak getaddrinfo_a

int main(void)
{
    int (*status_at)(int, const char *, struct stat *, int) = dlsym(RTLD_DEFAULT, "fstatat64");
    struct stat status;
    CHECK(status_at && !status_at(AT_FDCWD, "/sys/class/infiniband/softib0", &status, 0) && S_ISDIR(status.st_mode));
    FAILS(status_at(AT_FDCWD, "/no/such/file", &status, 0), ENOENT);
    CHECK(!dlsym(RTLD_DEFAULT, "getaddrinfo_a"));
    CHECK(!getaddrinfo_a);
}
