#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s (%m)\n", __FILE__, __LINE__, #condition), exit(1)))

void list(const char *how, const char *path);
void walk_by_nftw(int flags, const char *path);
void walk_by_fts(int options, char *path);
