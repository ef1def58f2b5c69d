"""What Hadoop's two placers share. Each is offered one node at a time, when that node beats."""
