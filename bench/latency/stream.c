/* A batch job that floods the caches: `stream MIB` passes over so much memory, again and again. */
#include <err.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	long words = argc == 2 ? atol(argv[1]) << 17 : 0;
	volatile long *memory = calloc(words, sizeof(long));

	if (!words || !memory)
		errx(2, "usage: stream MIB");
	for (;;)
		for (long at = 0; at < words; at += 8)
			memory[at]++;
}
