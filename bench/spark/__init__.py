"""A Spark application on two nodes, of which one gets hot."""
