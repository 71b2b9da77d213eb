/* Reaches a device's files by each of libc's routes. Run it on the node a. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "paths.h"

#define CLASS "/sys/class/infiniband/softib0"
#define FUNCTION "/sys/devices/pci1b00:00/1b00:00:00.0"
#define DEVICE FUNCTION "/infiniband/softib0"
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

static char text[PATH_MAX];

static const char *ended(ssize_t length)
{
	text[length < 0 ? 0 : length] = 0;
	return text;
}

static int holds(int at, const char *path, const char *expected)
{
	int fd = openat(at, path, O_RDONLY);
	ended(read(fd, text, sizeof text - 1));
	close(fd);
	return !strcmp(text, expected);
}

static int leads_to(const char *path, const char *expected)
{
	return realpath(path, text) && !strcmp(text, expected);
}

static int links_to(const char *path, const char *expected)
{
	return !strcmp(ended(readlink(path, text, sizeof text - 1)), expected);
}

static int is_same(int at, const char *path, const char *other)
{
	struct stat one, two;
	return !fstatat(at, path, &one, AT_EMPTY_PATH) && !stat(other, &two) && one.st_ino == two.st_ino &&
	       one.st_dev == two.st_dev && one.st_mode == two.st_mode && one.st_size == two.st_size;
}

static void names(void)
{
	CHECK(links_to(CLASS, "../../devices/pci1b00:00/1b00:00:00.0/infiniband/softib0"));
	CHECK(links_to(CLASS "/device", "../../../1b00:00:00.0"));
	CHECK(links_to(CLASS "/device/driver", "../../../bus/pci/drivers/softib"));
	CHECK(leads_to(CLASS "/device", FUNCTION) && leads_to(CLASS "/../..", FUNCTION));
	CHECK(leads_to(CLASS "/device/subsystem", "/sys/bus/pci"));
	CHECK(leads_to("/sys/class/infiniband/../../..", "/"));
	CHECK(leads_to("/dev/infiniband/rdma_cm", "/dev/infiniband/rdma_cm"));
	CHECK(leads_to("/etc/hostname", "/etc/hostname"));
	/* As NCCL finds a PCI function. */
	CHECK(leads_to("/sys/class/pci_bus/1b00:00/../../1b00:00:00.0", FUNCTION));
	CHECK(!realpath(CLASS "/none", text) && errno == ENOENT);
	FAILS(access(CLASS "/node_type/..", F_OK), ENOTDIR);
	FAILS(access(CLASS "/none/..", F_OK), ENOENT);
	FAILS(open(CLASS, O_NOFOLLOW), ELOOP);

	glob_t found;
	CHECK(!glob("/s*s/cl*/infinib*nd/*/ports/*/state", 0, NULL, &found));
	CHECK(found.gl_pathc == 1 && !strcmp(found.gl_pathv[0], CLASS "/ports/1/state"));

	struct stat status;
	CHECK(!lstat("/dev/infiniband/uverbs0", &status) && S_ISCHR(status.st_mode));
	CHECK(status.st_rdev == makedev(231, 192));
	CHECK(holds(AT_FDCWD, "/sys/class/infiniband_verbs/uverbs0/dev", "231:192\n"));
}

static void relative_paths(void)
{
	char link[64];
	int top = open("/", O_DIRECTORY), class = open("/sys/class", O_PATH);
	CHECK(holds(top, "sys/class/infiniband/softib0/node_type", "1: CA\n"));
	CHECK(holds(class, "net/ib0/device/infiniband/softib0/node_type", "1: CA\n"));
	int port = dup(openat(class, "infiniband/softib0/ports/1", O_DIRECTORY));
	CHECK(holds(port, "counters/link_downed", "0\n"));
	CHECK(is_same(port, "../../../../../..", "/sys/devices"));
	CHECK(is_same(port, "../../subsystem/..", "/sys/class"));
	CHECK(is_same(open("/sys/bus/pci/drivers", O_DIRECTORY), "softib/1b00:00:00.0", FUNCTION));
	CHECK(is_same(openat(port, "counters/link_downed", O_RDONLY), "", CLASS "/ports/1/counters/link_downed"));
	snprintf(link, sizeof link, "/proc/self/fd/%d", port);
	CHECK(links_to(link, DEVICE "/ports/1") && leads_to(link, DEVICE "/ports/1"));

	CHECK(!chdir("/sys/class") && !chdir("infiniband/softib0"));
	CHECK(!strcmp(getcwd(text, sizeof text), DEVICE) && !strcmp(get_current_dir_name(), DEVICE));
	CHECK(!getcwd(text, sizeof DEVICE - 1) && errno == ERANGE);
	CHECK(links_to("/proc/self/cwd", DEVICE) && leads_to(".", DEVICE));
	CHECK(!strcmp(ended(readlink("/proc/self/cwd", text, 4)), "/sys"));
	CHECK(!system("test \"$(/bin/pwd) $(cat ports/1/counters/link_downed)\" = '" DEVICE " 0'"));
	CHECK(!chdir("../../../..") && !strcmp(getcwd(text, sizeof text), "/sys/devices"));
	CHECK(!fchdir(port) && holds(AT_FDCWD, "state", "4: ACTIVE\n"));
}

/* As monitors do, which keep their files open. */
static void rereading(void)
{
	int state = open(CLASS "/ports/1/state", O_RDONLY);
	int downs = open(CLASS "/ports/1/counters/link_downed", O_RDONLY | O_CLOEXEC);
	FILE *carrier = fopen("/sys/class/net/ib0/carrier", "r");
	CHECK(!strcmp(ended(read(downs, text, 1)), "0") && fgetc(carrier) == '1');
	CHECK(!system("softib fault 'down a'"));
	CHECK(!strcmp(ended(pread(state, text, 99, 0)), "1: DOWN\n"));
	CHECK(!strcmp(ended(read(downs, text, 99)), "\n"));
	CHECK(!lseek(downs, 0, SEEK_SET) && !strcmp(ended(read(downs, text, 99)), "1\n"));
	CHECK(fcntl(downs, F_GETFD) == FD_CLOEXEC && fcntl(state, F_GETFD) == 0);
	rewind(carrier);
	CHECK(fgetc(carrier) == '0');
	int unused = open(CLASS "/ports/1/gid_attrs/types/3", O_RDONLY);
	FAILS(read(unused, text, 99), EINVAL);
}

static void changes(void)
{
	FAILS(open(CLASS "/node_desc", O_WRONLY), EACCES);
	FAILS(open(CLASS "/node_desc", O_RDONLY | O_TRUNC), EACCES);
	FAILS(creat(CLASS "/new", 0644), EACCES);
	CHECK(!fopen(CLASS "/node_desc", "r+") && errno == EACCES);
	FAILS(access(CLASS "/node_desc", W_OK), EACCES);
	FAILS(mkdir(CLASS "/ports", 0755), EEXIST);
	FAILS(unlink(CLASS), EPERM);
	FAILS(unlink("/dev/infiniband/rdma_cm"), EPERM);
	FAILS(fchmod(open(CLASS "/node_desc", O_RDONLY), 0666), EPERM);
	FAILS(link(CLASS "/node_desc", "copy"), EPERM);
	CHECK(!chdir(CLASS));
	FAILS(mkdir("new", 0755), EPERM);
	FAILS(symlink("/", "new"), EPERM);
	FAILS(rename("fw_ver", "node_desc"), EPERM);
	FAILS(chmod("node_desc", 0666), EPERM);
	FAILS(truncate("node_desc", 0), EPERM);
	FAILS(utimensat(AT_FDCWD, "node_desc", NULL, 0), EPERM);
	FAILS(mkstemp((char[]){ "newXXXXXX" }), EACCES);
	CHECK(holds(AT_FDCWD, "node_desc", "a softib0\n"));
}

int main(int count, char **words)
{
	if (count == 4 && !strcmp(words[1], "nftw"))
		walk_by_nftw(atoi(words[2]), words[3]);
	else if (count == 4)
		walk_by_fts(atoi(words[2]), words[3]);
	else if (count == 3)
		list(words[1], words[2]);
	else if (count == 2 && !strcmp(words[1], "changes"))
		changes();
	else
		names(), relative_paths(), rereading();
}
