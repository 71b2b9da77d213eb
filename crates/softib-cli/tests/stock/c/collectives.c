/* Checks MPI's all-to-all and allreduce, from one element to sizes that go by rendezvous. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 1 << 16, ROUNDS = 5 };

static int value(int from, int to, int index, int round)
{
	return from * 1000003 + to * 10007 + index * 3 + round;
}

static int count_wrong(int rank, int ranks, int count, int round, int *out, int *in)
{
	int wrong = 0;
	for (int at = 0; at < ranks * count; at++)
		out[at] = value(rank, at / count, at % count, round);
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int at = 0; at < ranks * count; at++)
		wrong += in[at] != value(at / count, rank, at % count, round);

	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int at = 0; at < count; at++) {
		for (int from = 0; from < ranks; from++)
			in[at] -= value(from, 0, at, round);
		wrong += in[at] != 0;
	}
	return wrong;
}

int main(int argc, char **argv)
{
	int rank, ranks, wrong = 0, total;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	int *out = calloc(ranks * MOST, sizeof *out), *in = calloc(ranks * MOST, sizeof *in);
	for (int count = 1; count <= MOST; count *= 16)
		for (int round = 0; round < ROUNDS; round++)
			wrong += count_wrong(rank, ranks, count, round, out, in);
	MPI_Reduce(&wrong, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks, %d wrong values\n", ranks, total);
	MPI_Finalize();
	return wrong != 0;
}
