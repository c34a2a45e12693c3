"""Git, snapshots, scratch trees and the lock."""
