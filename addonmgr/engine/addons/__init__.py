"""From this node's directory to stored revisions, and from those to what is enforced."""
