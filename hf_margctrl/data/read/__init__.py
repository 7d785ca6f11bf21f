"""Files, folders, objects and Hub datasets in; a `Source` out."""
