/* Opening files, and the working directory. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/view/handle.h"
#include "client/view/hook.h"

static bool find_to_open(struct place *place, int dir_fd, const char *path, int flags)
{
	return place_find(place, dir_fd, path,
			  PLACE_READ | (flags & O_NOFOLLOW ? PLACE_NOFOLLOW : 0));
}

static int open_place(const struct place *place, int flags)
{
	bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
	int fd;

	if (place->error)
		return place->error == -ENOENT && flags & O_CREAT ? -EACCES : place->error;
	if (flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (flags & O_DIRECTORY && place->type != DT_DIR)
		return -ENOTDIR;
	if (place->type == DT_LNK && !(flags & O_PATH))
		return -ELOOP;
	if (place->type == DT_CHR) {
		/* Programs open these to learn whether they may; commands go through the verbs. */
		fd = NEXT(open)("/dev/null", flags & ~O_CREAT);
		return fd < 0 ? -errno : fd;
	}
	if (writes)
		return place->type == DT_DIR ? -EISDIR : -EACCES;
	return handle_open(place, flags & O_CLOEXEC);
}

static mode_t mode_argument(int flags, va_list arguments)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

static int hook_open(const char *path, int flags, ...)
{
	struct place place;
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = mode_argument(flags, arguments);
	va_end(arguments);
	if (find_to_open(&place, AT_FDCWD, path, flags))
		return hook_result(open_place(&place, flags));
	return NEXT(open)(place.outside, flags, mode);
}
EXPORT(open, hook_open);
EXPORT(open64, hook_open);

static int hook_openat(int dir_fd, const char *path, int flags, ...)
{
	struct place place;
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = mode_argument(flags, arguments);
	va_end(arguments);
	if (find_to_open(&place, dir_fd, path, flags))
		return hook_result(open_place(&place, flags));
	return NEXT(openat)(dir_fd, place.outside, flags, mode);
}
EXPORT(openat, hook_openat);
EXPORT(openat64, hook_openat);

/* What _FORTIFY_SOURCE calls where no mode was given. */
static int hook_open_2(const char *path, int flags)
{
	return hook_open(path, flags, 0);
}
EXPORT(__open_2, hook_open_2);
EXPORT(__open64_2, hook_open_2);

static int hook_openat_2(int dir_fd, const char *path, int flags)
{
	return hook_openat(dir_fd, path, flags, 0);
}
EXPORT(__openat_2, hook_openat_2);
EXPORT(__openat64_2, hook_openat_2);

static int open_for_stream(const struct place *place, const char *mode)
{
	int flags = mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT;

	if (strchr(mode, '+'))
		flags = (flags & ~O_ACCMODE) | O_RDWR;
	return open_place(place, flags | (strchr(mode, 'e') ? O_CLOEXEC : 0));
}

static FILE *hook_fopen(const char *path, const char *mode)
{
	struct place place;
	FILE *stream;
	int fd;

	if (!find_to_open(&place, AT_FDCWD, path, 0))
		return NEXT(fopen)(place.outside, mode);
	fd = open_for_stream(&place, mode);
	if (fd < 0)
		return hook_null(fd);
	stream = fdopen(fd, mode);
	if (!stream)
		close(fd);
	return stream;
}
EXPORT(fopen, hook_fopen);
EXPORT(fopen64, hook_fopen);

static FILE *hook_freopen(const char *path, const char *mode, FILE *stream)
{
	struct place place;
	int fd;

	if (!find_to_open(&place, AT_FDCWD, path, 0))
		return NEXT(freopen)(place.outside, mode, stream);
	fd = open_for_stream(&place, mode);
	if (fd < 0) {
		/* A failure still closes the stream's file. */
		(void)NEXT(freopen)("", mode, stream);
		return hook_null(fd);
	}
	(void)snprintf(place.path, sizeof(place.path), "/proc/thread-self/fd/%d", fd);
	stream = NEXT(freopen)(place.path, mode, stream);
	close(fd);
	return stream;
}
EXPORT(freopen, hook_freopen);
EXPORT(freopen64, hook_freopen);

static int enter(const struct place *place)
{
	if (place->error)
		return hook_result(place->error);
	return hook_result(place->type == DT_DIR ? handle_enter(place) : -ENOTDIR);
}

static int hook_chdir(const char *path)
{
	struct place place;

	return place_find(&place, AT_FDCWD, path, 0) ? enter(&place) : NEXT(chdir)(place.outside);
}
EXPORT(chdir, hook_chdir);

static int hook_fchdir(int fd)
{
	struct place place;
	int result = NEXT(fchdir)(fd);

	if (result < 0 && errno == ENOTDIR && handle_identify(fd, &place))
		return enter(&place);
	return result;
}
EXPORT(fchdir, hook_fchdir);

static char *hook_getcwd(char *buffer, size_t size)
{
	struct place place;
	size_t needed;

	if (!handle_may_be_ours(AT_FDCWD) || !handle_identify(AT_FDCWD, &place))
		return NEXT(getcwd)(buffer, size);
	needed = strlen(place.path) + 1;
	if (buffer && !size)
		return hook_null(-EINVAL);
	if (size && size < needed)
		return hook_null(-ERANGE);
	if (!buffer)
		buffer = malloc(size ? size : needed);
	return buffer ? memcpy(buffer, place.path, needed) : NULL;
}
EXPORT(getcwd, hook_getcwd);
