// Built against glibc 2.28, where stat and its kin are calls of __xstat. They must see the node's files.

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(void)
{
    const char *device = "/sys/class/infiniband/softib0", *cm = "/dev/infiniband/rdma_cm";
    struct stat status;
    assert(stat(device, &status) == 0 && S_ISDIR(status.st_mode));
    assert(lstat(cm, &status) == 0 && S_ISCHR(status.st_mode));
    assert(fstat(open(cm, O_RDWR), &status) == 0 && S_ISCHR(status.st_mode));
    DIR *directory = opendir(device);
    assert(directory && readdir(directory));
    assert(fstatat(dirfd(directory), "ports/1/state", &status, 0) == 0 && S_ISREG(status.st_mode));
    assert(realpath(device, NULL));
    puts("the files are there");
}
