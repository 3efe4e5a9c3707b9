"""Runs jobs on Hadoop YARN, as applications of its Services framework, through REST alone."""
