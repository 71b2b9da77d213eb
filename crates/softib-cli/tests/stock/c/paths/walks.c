/* Prints what one of libc's ways of walking a hierarchy finds. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <unistd.h>

#include "paths.h"

static int is_dot(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

static void visit(const char *how, const char *directory, const char *name, int type)
{
	char path[PATH_MAX];
	if (is_dot(name))
		return;
	snprintf(path, sizeof path, "%s/%s", directory, name);
	printf("%c %s\n", type == DT_DIR ? 'd' : type == DT_LNK ? 'l' : type == DT_CHR ? 'c' : 'f', path);
	if (type == DT_DIR)
		list(how, path);
}

/* Each entry below `path`, as `find -printf '%y %p\n'` shows it. */
void list(const char *how, const char *path)
{
	if (!strcmp(how, "readdir")) {
		DIR *stream = opendir(path);
		CHECK(stream && readdir(stream));
		long second = telldir(stream);
		while (readdir(stream))
			;
		seekdir(stream, second);
		CHECK(readdir(stream));
		rewinddir(stream);
		for (struct dirent *entry; (entry = readdir(stream));)
			visit(how, path, entry->d_name, entry->d_type);
		closedir(stream);
	} else if (!strcmp(how, "getdents")) {
		long buffer[12];
		int fd = open(path, O_DIRECTORY);
		for (ssize_t length; (length = getdents64(fd, buffer, sizeof buffer));) {
			CHECK(length > 0);
			for (char *at = (char *)buffer; at < (char *)buffer + length;) {
				struct dirent64 *entry = (struct dirent64 *)at;
				visit(how, path, entry->d_name, entry->d_type);
				at += entry->d_reclen;
			}
		}
		close(fd);
	} else if (!strcmp(how, "scandir")) {
		struct dirent **entries;
		int count = scandir(path, &entries, NULL, alphasort);
		CHECK(count >= 2);
		for (int index = 0; index < count; index++) {
			CHECK(!index || strcmp(entries[index - 1]->d_name, entries[index]->d_name) < 0);
			visit(how, path, entries[index]->d_name, entries[index]->d_type);
		}
	} else {
		char pattern[PATH_MAX];
		glob_t found;
		struct stat status;
		snprintf(pattern, sizeof pattern, "%s/*", path);
		if (glob(pattern, 0, NULL, &found))
			return;
		for (char **match = found.gl_pathv; *match; match++) {
			CHECK(!strncmp(*match, path, strlen(path)) && !lstat(*match, &status));
			visit(how, path, basename(*match), IFTODT(status.st_mode));
		}
		globfree(&found);
	}
}

static int nftw_flags;

/* Names that begin with `skip` or `last` steer the walk. */
static int print_nftw(const char *path, const struct stat *status, int type, struct FTW *place)
{
	const char *name = path + place->base;
	struct stat here;
	printf("%d %d %s %s\n", type, place->level, name, path);
	if (nftw_flags & FTW_CHDIR && type != FTW_DP && type != FTW_NS)
		CHECK(!lstat(name, &here));
	if (!(nftw_flags & FTW_ACTIONRETVAL))
		return 0;
	return !strncmp(name, "skip", 4) ? FTW_SKIP_SUBTREE : !strncmp(name, "last", 4) ? FTW_SKIP_SIBLINGS : 0;
}

void walk_by_nftw(int flags, const char *path)
{
	nftw_flags = flags;
	printf("nftw gave %d\n", nftw(path, print_nftw, 8, flags));
}

static int by_name(const FTSENT **one, const FTSENT **other)
{
	return strcmp((*one)->fts_name, (*other)->fts_name);
}

/* So do those that begin with `skip` or `follow`. */
void walk_by_fts(int options, char *path)
{
	FTS *stream = fts_open((char *[]){ path, NULL }, options, by_name);
	CHECK(stream);
	for (FTSENT *entry; (entry = fts_read(stream));) {
		printf("%d %d %s %s\n", entry->fts_info, entry->fts_level, entry->fts_name, entry->fts_path);
		CHECK(entry->fts_namelen == strlen(entry->fts_name) && entry->fts_pathlen == strlen(entry->fts_path));
		CHECK(entry->fts_parent->fts_level == entry->fts_level - 1);
		if (entry->fts_info == FTS_F)
			CHECK(!access(entry->fts_accpath, F_OK) && S_ISREG(entry->fts_statp->st_mode));
		if (entry->fts_info == FTS_D && !strncmp(entry->fts_name, "skip", 4))
			fts_set(stream, entry, FTS_SKIP);
		if (entry->fts_info == FTS_SL && !strncmp(entry->fts_name, "follow", 6))
			fts_set(stream, entry, FTS_FOLLOW);
		if (entry->fts_info == FTS_D && !strcmp(entry->fts_name, "a"))
			for (FTSENT *child = fts_children(stream, 0); child; child = child->fts_link)
				printf("child %s\n", child->fts_name);
	}
	CHECK(errno == 0 && !fts_close(stream));
}
