#include "client/view/handle.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/util.h"

/* A memfd is called TAG, a letter for its type, and its path; a directory, TAG, a number, its path.
 */
#define TAG "usnic-view-"
#define TYPE_BASE 'a'
#define MEMFD_PREFIX "/memfd:" TAG
#define DELETED " (deleted)"
#define MARK (S_IFREG | S_ISVTX | 0444)

/* Only ever set, because a child of vfork() shares them with its parent. */
static atomic_bool opened_directory;
static atomic_bool entered_directory;

enum {
	TRACKED_FDS = 65536,
	WORD_BITS = 64
};

/* Hints, a bit for each descriptor: set on opening a file, cleared once it proves to be another. */
static _Atomic uint64_t opened_files[TRACKED_FDS / WORD_BITS];

static uint64_t bit_of(int fd)
{
	return UINT64_C(1) << (fd % WORD_BITS);
}

/* The calls that this library stands in for are made directly. */
static bool real_cwd(char path[static PLACE_PATH_SIZE])
{
	return syscall(SYS_getcwd, path, PLACE_PATH_SIZE) > 0;
}

static bool kernel_name(int fd, char name[static PLACE_PATH_SIZE])
{
	char link[sizeof("/proc/thread-self/fd/-2147483648")] = "/proc/thread-self/cwd";
	long length;

	if (fd != AT_FDCWD)
		(void)snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	length = syscall(SYS_readlinkat, AT_FDCWD, link, name, PLACE_PATH_SIZE);
	if (length <= 0 || length == PLACE_PATH_SIZE)
		return false;
	name[length] = '\0';
	return true;
}

static __attribute__((constructor)) void notice_inherited_directory(void)
{
	char path[PLACE_PATH_SIZE];
	int saved = errno;

	if (!real_cwd(path) && errno == ENOENT)
		entered_directory = true;
	errno = saved;
}

/* Turns the kernel's name for a handle into its path, and returns its type; or DT_UNKNOWN. */
static unsigned char decode(char *name)
{
	size_t length = strlen(name), kept = length - strlen(DELETED);
	unsigned char type = DT_DIR;
	const char *path;

	if (length < strlen(DELETED) || strcmp(name + kept, DELETED) != 0)
		return DT_UNKNOWN;
	if (strncmp(name, MEMFD_PREFIX, strlen(MEMFD_PREFIX)) == 0) {
		path = name + 1;
		type = name[strlen(MEMFD_PREFIX)] - TYPE_BASE;
	} else {
		path = strstr(name, "/" TAG);
	}
	path = path ? strchr(path + 1, '/') : NULL;
	if (!path || (type != DT_DIR && type != DT_REG && type != DT_LNK))
		return DT_UNKNOWN;
	name[kept] = '\0';
	memmove(name, path, strlen(path) + 1);
	return type;
}

bool handle_may_be_ours(int dir_fd)
{
	return dir_fd == AT_FDCWD ? entered_directory : opened_directory;
}

bool handle_is_marked(mode_t mode, nlink_t links)
{
	return mode == MARK && links == 0;
}

bool handle_identify(int fd, struct place *ret_place)
{
	int saved = errno;
	unsigned char type =
		kernel_name(fd, ret_place->path) ? decode(ret_place->path) : DT_UNKNOWN;

	errno = saved;
	ret_place->error = 0;
	ret_place->type = type;
	ret_place->device_number = 0;
	if (type == DT_DIR && fd != AT_FDCWD)
		opened_directory = true;
	return type != DT_UNKNOWN;
}

bool handle_locate(int dir_fd, char ret_path[static PLACE_PATH_SIZE])
{
	int saved = errno;
	bool found = dir_fd == AT_FDCWD && real_cwd(ret_path);

	if (!found && kernel_name(dir_fd, ret_path)) {
		decode(ret_path);
		found = true;
	}
	errno = saved;
	return found && ret_path[0] == '/';
}

int handle_open(const struct place *place, bool close_on_exec)
{
	size_t length = place->type == DT_REG ? strlen(place->text) : 0;
	char name[sizeof(TAG) + 1 + PLACE_PATH_SIZE];
	int fd, error;

	(void)snprintf(name, sizeof(name), TAG "%c%s", TYPE_BASE + place->type, place->path);
	fd = memfd_create(name, MFD_ALLOW_SEALING | (close_on_exec ? MFD_CLOEXEC : 0));
	if (fd < 0)
		return -errno;
	if (pwrite(fd, place->text, length, 0) < 0 || fchmod(fd, MARK & ALLPERMS) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0) {
		error = -errno;
		close(fd);
		return error;
	}
	if (place->type == DT_DIR)
		opened_directory = true;
	if (place->type == DT_REG && fd < TRACKED_FDS)
		opened_files[fd / WORD_BITS] |= bit_of(fd);
	return fd;
}

static __attribute__((noinline)) bool confirm_file(int fd)
{
	struct place place;

	if (handle_identify(fd, &place) && place.type == DT_REG)
		return true;
	opened_files[fd / WORD_BITS] &= ~bit_of(fd);
	return false;
}

bool handle_is_file(int fd)
{
	return fd >= 0 && fd < TRACKED_FDS && opened_files[fd / WORD_BITS] & bit_of(fd) &&
	       confirm_file(fd);
}

/* A sealed file cannot change, so another takes its number. */
static int replace(int fd, const struct place *place)
{
	int fresh = handle_open(place, true);
	int error = 0;

	if (fresh < 0)
		return fresh;
	if (lseek(fresh, lseek(fd, 0, SEEK_CUR), SEEK_SET) < 0 ||
	    dup3(fresh, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) < 0)
		error = -errno;
	close(fresh);
	return error;
}

int handle_refresh(int fd)
{
	struct place old, now;

	if (!handle_identify(fd, &old) || !place_find(&now, AT_FDCWD, old.path, PLACE_READ))
		return -ENODEV;
	return now.error ? now.error : replace(fd, &now);
}

/* Makes each directory of the path from `next` on, enters the last, and removes them all again. */
static int enter_removed(char *path, char *next)
{
	char *slash = strchr(next, '/');
	int error;

	if (slash)
		*slash = '\0';
	if (mkdir(path, 0700) < 0)
		return -errno;
	if (slash) {
		*slash = '/';
		error = enter_removed(path, slash + 1);
		*slash = '\0';
	} else {
		error = syscall(SYS_chdir, path) < 0 ? -errno : 0;
	}
	(void)rmdir(path);
	return error;
}

int handle_enter(const struct place *directory)
{
	static const char *const parents[] = { "/dev/shm/", "/tmp/" };
	char path[PLACE_PATH_SIZE + 64];
	sigset_t all, before;
	int error = -ENOENT;

	entered_directory = true;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	for (size_t i = 0; i < ARRAY_SIZE(parents) && error; i++) {
		/* As deep as the real thing, so that ".." cannot reach anyone's temporary files. */
		(void)snprintf(path, sizeof(path), "%s" TAG "%d-%llu%s", parents[i], gettid(),
			       (unsigned long long)monotonic_ns(), directory->path);
		error = enter_removed(path, path + strlen(parents[i]));
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}
