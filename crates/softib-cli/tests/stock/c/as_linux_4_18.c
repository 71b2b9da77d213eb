/* as_linux_4_18 COMMAND...: runs it with the calls, flags and options refused that Linux has gained since 4.18. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* On every architecture, the calls since 5.1 are numbered from here. 4.19 to 5.0 added none. */
enum { FIRST_NEW_CALL = 424, ANY = -1 };

/* Refuses a call whose argument has any of `bits`, or else lies between `least` and `most`, at a socket `level`. */
static const struct rule {
    int call, argument, error;
    unsigned bits, least, most;
    int level;
} rules[] = {
    {SYS_madvise, 2, EINVAL, 0, 20, 99, ANY},                  /* from MADV_COLD, with MADV_POPULATE_* */
    {SYS_madvise, 2, EINVAL, 0, 102, ~0u, ANY},                /* guard regions */
    {SYS_mremap, 3, EINVAL, ~3u, 0, 0, ANY},                   /* MREMAP_DONTUNMAP */
    {SYS_preadv2, 5, EOPNOTSUPP, ~7u, 0, 0, ANY},              /* RWF_NOWAIT, which few files took */
    {SYS_pwritev2, 5, EOPNOTSUPP, ~0x17u, 0, 0, ANY},          /* the same */
    {SYS_membarrier, 0, EINVAL, ~127u, 0, 0, ANY},             /* those for rseq */
    {SYS_memfd_create, 1, EINVAL, 0x18, 0, 0, ANY},            /* MFD_NOEXEC_SEAL, MFD_EXEC */
    {SYS_getrandom, 2, EINVAL, ~3u, 0, 0, ANY},                /* GRND_INSECURE */
    {SYS_waitid, 0, EINVAL, 0, 3, 3, ANY},                     /* P_PIDFD */
    {SYS_prctl, 0, EINVAL, 0, 54, 255, ANY},                   /* from PR_PAC_RESET_KEYS */
    {SYS_fcntl, 1, EINVAL, 0, 1027, 1028, ANY},                /* F_DUPFD_QUERY, F_CREATED_QUERY */
    {SYS_ioctl, 1, ENOTTY, 0, 0xc0686611, 0xc0686611, ANY},    /* PROCMAP_QUERY */
    {SYS_ioctl, 1, ENOTTY, 0, 0xc0606610, 0xc0606610, ANY},    /* PAGEMAP_SCAN */
    {SYS_setsockopt, 2, EPERM, 0, 25, 25, 1},                  /* SO_BINDTODEVICE needed privilege */
    {SYS_setsockopt, 2, ENOPROTOOPT, 0, 61, ~0u, 1},           /* from SO_TXTIME */
    {SYS_getsockopt, 2, ENOPROTOOPT, 0, 61, ~0u, 1},           /* the same, with SO_PEERPIDFD */
    {SYS_setsockopt, 2, ENOPROTOOPT, 0, 104, 104, 17},         /* UDP_GRO */
};

static struct sock_filter filter[256];
static unsigned short length;

static void add(unsigned short code, unsigned value, unsigned char if_so, unsigned char if_not)
{
    filter[length++] = (struct sock_filter){code, if_so, if_not, value};
}

static void load(unsigned offset)
{
    add(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
}

/* Nine instructions. A test that fails jumps past the last. */
static void add_rule(const struct rule *rule)
{
    unsigned arguments = offsetof(struct seccomp_data, args);
    load(offsetof(struct seccomp_data, nr));
    add(BPF_JMP | BPF_JEQ | BPF_K, rule->call, 0, 7);
    load(arguments + 8);
    add(BPF_JMP | BPF_JEQ | BPF_K, rule->level, 0, rule->level == ANY ? 0 : 5);
    load(arguments + 8 * rule->argument);
    add(BPF_JMP | BPF_JSET | BPF_K, rule->bits, 2, rule->bits ? 3 : 0);
    add(BPF_JMP | BPF_JGE | BPF_K, rule->least, 0, 2);
    add(BPF_JMP | BPF_JGT | BPF_K, rule->most, 1, 0);
    add(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | rule->error, 0, 0);
}

int main(int count, char **arguments)
{
    load(offsetof(struct seccomp_data, nr));
    add(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_CALL, 0, 1);
    add(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS, 0, 0);
    for (size_t index = 0; index < sizeof rules / sizeof *rules; index++)
        add_rule(&rules[index]);
    add(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
    struct sock_fprog program = {length, filter};
    if (count > 1 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(arguments[1], arguments + 1);
    perror("as_linux_4_18");
    return 125;
}
