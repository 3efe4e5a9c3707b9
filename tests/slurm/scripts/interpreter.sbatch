#!/usr/bin/env perl
#SBATCH -n1
print "@ARGV $ENV{SLURM_NTASKS}\n";
exit 4;
