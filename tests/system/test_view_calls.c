/* The view of /sys and /dev, through the calls and in the contexts that shell tools do not reach.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define DEVICE "/sys/class/infiniband/usnic0"
#define PORT DEVICE "/ports/1"
#define ACTIVE "4: ACTIVE\n"

#define assert_fails_with(call, expected)                                                          \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_int_equal(call, -1);                                                        \
		assert_int_equal(errno, expected);                                                 \
	} while (0)

static bool says_active(int dir_fd, const char *path)
{
	char text[32] = "";
	int fd = openat(dir_fd, path, O_RDONLY);
	bool active = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && strcmp(text, ACTIVE) == 0;

	return close(fd) == 0 && active;
}

static int lowest_free_fd(void)
{
	int fd = dup(STDOUT_FILENO);

	close(fd);
	return fd;
}

static void test_open_behaves_as_the_kernels(void **state)
{
	int lowest = lowest_free_fd();
	int fd;

	(void)state;
	errno = EDOM;
	fd = open(PORT "/state", O_RDONLY);
	assert_int_equal(errno, EDOM);
	assert_int_equal(fd, lowest);
	assert_int_equal(fcntl(fd, F_GETFD), 0);
	assert_int_equal(write(fd, "x", 1), -1);
	close(fd);
	fd = open(PORT "/state", O_RDONLY | O_CLOEXEC);
	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	close(fd);

	assert_fails_with(open(PORT "/state", O_WRONLY), EACCES);
	assert_fails_with(open(PORT "/new", O_WRONLY | O_CREAT, 0600), EACCES);
	assert_fails_with(open(PORT "/state", O_RDONLY | O_CREAT | O_EXCL, 0600), EEXIST);
	assert_fails_with(open(PORT "/state", O_RDONLY | O_DIRECTORY), ENOTDIR);
	assert_fails_with(open(PORT "/state/", O_RDONLY), ENOTDIR);
	assert_fails_with(open(PORT, O_RDWR), EISDIR);
	assert_fails_with(open(PORT "/gids/01", O_RDONLY), ENOENT);
	assert_fails_with(open(DEVICE "/ports/2/../1/state", O_RDONLY), ENOENT);
	assert_fails_with(open(DEVICE "/device/net/lo", O_RDONLY | O_NOFOLLOW), ELOOP);
	assert_fails_with(access(PORT "/state", W_OK), EACCES);
	assert_int_equal(access("/dev/infiniband/uverbs0", R_OK | W_OK), 0);
	assert_int_equal(lowest_free_fd(), lowest);
}

static void test_paths_are_followed_from_anywhere(void **state)
{
	int class = open("/sys/class", O_RDONLY | O_DIRECTORY);
	int port = open(PORT, O_RDONLY | O_DIRECTORY);
	int copy = dup(port);
	struct stat by_path, by_fd;
	char path[PATH_MAX];

	(void)state;
	close(port);
	assert_true(says_active(copy, "state"));
	assert_true(says_active(copy, "gids/.././state"));
	assert_true(says_active(class, "infiniband/usnic0/ports/1/state"));
	assert_true(says_active(AT_FDCWD, "//sys/./class/infiniband_verbs/uverbs0/device/../"
					  "ports//1/state"));
	assert_int_equal(fstat(copy, &by_fd), 0);
	assert_int_equal(stat(PORT, &by_path), 0);
	assert_memory_equal(&by_fd, &by_path, sizeof(by_fd));
	assert_int_equal(fstatat(copy, "../../../../net", &by_fd, 0), 0);
	assert_int_equal(stat("/sys/class/net", &by_path), 0);
	assert_int_equal(by_fd.st_ino, by_path.st_ino);

	assert_int_equal(fchdir(copy), 0);
	assert_string_equal(getcwd(path, sizeof(path)), PORT);
	assert_true(says_active(AT_FDCWD, "state"));
	assert_int_equal(chdir("../../../.."), 0);
	assert_string_equal(getcwd(path, sizeof(path)), "/sys/class");
	assert_fails_with(access("state", F_OK), ENOENT);
	close(copy);
	close(class);
}

static void test_streams(void **state)
{
	FILE *stream = fopen(PORT "/state", "re");
	char line[32];

	(void)state;
	assert_non_null(stream);
	assert_string_equal(fgets(line, sizeof(line), stream), ACTIVE);
	stream = freopen(PORT "/link_layer", "r", stream);
	assert_non_null(stream);
	assert_string_equal(fgets(line, sizeof(line), stream), "Ethernet\n");
	fclose(stream);
	assert_null(fopen(PORT "/state", "r+"));
	assert_int_equal(errno, EACCES);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void test_listings(void **state)
{
	DIR *stream = opendir(PORT "/gid_attrs");
	struct dirent **entries;
	glob_t found;
	long position;

	(void)state;
	assert_non_null(stream);
	assert_string_equal(readdir(stream)->d_name, ".");
	assert_string_equal(readdir(stream)->d_name, "..");
	position = telldir(stream);
	assert_string_equal(readdir(stream)->d_name, "types");
	seekdir(stream, position);
	assert_string_equal(readdir(stream)->d_name, "types");
	rewinddir(stream);
	assert_string_equal(readdir(stream)->d_name, ".");
	assert_true(says_active(dirfd(stream), "../state"));
	assert_int_equal(closedir(stream), 0);

	assert_int_equal(scandir(PORT "/gid_attrs", &entries, is_visible, alphasort), 2);
	assert_string_equal(entries[0]->d_name, "ndevs");
	assert_string_equal(entries[1]->d_name, "types");
	free(entries[0]);
	free(entries[1]);
	free(entries);
	assert_fails_with(scandir(PORT "/state", &entries, NULL, NULL), ENOTDIR);

	assert_int_equal(glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	assert_string_equal(found.gl_pathv[0], PORT "/state");
	globfree(&found);
}

static volatile sig_atomic_t readings, misreadings;

static void read_in_handler(int number)
{
	static const struct itimerval soon = { .it_value.tv_usec = 200 };
	int saved = errno;

	(void)number;
	misreadings += !says_active(AT_FDCWD, PORT "/state");
	if (++readings < 200)
		setitimer(ITIMER_REAL, &soon, NULL);
	errno = saved;
}

/* The handler interrupts the allocator, and the view itself. */
static void test_a_signal_handler_may_open(void **state)
{
	const struct sigaction action = { .sa_handler = read_in_handler };

	(void)state;
	sigaction(SIGALRM, &action, NULL);
	raise(SIGALRM);
	while (readings < 200) {
		for (size_t size = 2048; size < 65536; size += 64) {
			void *volatile block = malloc(size);

			free(block);
		}
		assert_true(says_active(AT_FDCWD, PORT "/state"));
	}
	assert_int_equal(misreadings, 0);
}

static void test_a_child_of_vfork_leaves_its_parent_alone(void **state)
{
	int lowest = lowest_free_fd();
	char path[PATH_MAX];
	int status;
	pid_t child;

	(void)state;
	assert_int_equal(chdir("/"), 0);
	/* NOLINTBEGIN(clang-analyzer-*fork): shells and Python do this, whatever POSIX says. */
	child = vfork();
	if (child == 0)
		_exit(chdir(PORT) == 0 && says_active(AT_FDCWD, "state") ? 0 : 1);
	/* NOLINTEND(clang-analyzer-*fork) */
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_string_equal(getcwd(path, sizeof(path)), "/");
	assert_int_equal(access("proc/self", F_OK), 0);
	assert_int_equal(lowest_free_fd(), lowest);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_open_behaves_as_the_kernels),
		cmocka_unit_test(test_paths_are_followed_from_anywhere),
		cmocka_unit_test(test_streams),
		cmocka_unit_test(test_listings),
		cmocka_unit_test(test_a_signal_handler_may_open),
		cmocka_unit_test(test_a_child_of_vfork_leaves_its_parent_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
